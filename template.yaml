AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: tidyload - loads each file under an S3 prefix into a Delta or Iceberg table exactly once, then cleans it up.

Parameters:
  StreamName:
    Type: String
    Description: The name that the tidyload command knows this stream by. It cannot change.
    AllowedPattern: "[A-Za-z0-9][A-Za-z0-9-]{0,39}"
    ConstraintDescription: must be up to 40 letters, digits and hyphens
  Source:
    Type: String
    Description: The folder that files land in, as s3://BUCKET/PREFIX/. It cannot change.
    AllowedPattern: "(s3[an]?://|(dbfs:)?/Volumes/).+"
    ConstraintDescription: is not a location. Use s3://BUCKET/PREFIX/ or /Volumes/CATALOG/SCHEMA/VOLUME/PREFIX/
  Table:
    Type: String
    Description: >-
      The table's folder, outside the source, or s3tables://BUCKET/NAMESPACE/TABLE. With a placeholder of pathPattern,
      such as {table}, there is a table for each value. It cannot change.
    AllowedPattern: "(s3[an]?://|s3tables://|(dbfs:)?/Volumes/).+"
    ConstraintDescription: >-
      is not a location. Use s3://BUCKET/PREFIX/, /Volumes/CATALOG/SCHEMA/VOLUME/PREFIX/ or s3tables://BUCKET/NAMESPACE/TABLE
  TableFormat:
    Type: String
    Description: An Iceberg table is in S3 Tables, or else needs GlueDatabase. It cannot change.
    AllowedValues: [delta, iceberg]
    ConstraintDescription: use one of delta, iceberg
    Default: delta
  CleanSource:
    Type: String
    Description: What happens to a loaded file once its retention has passed (OFF, MOVE or DELETE).
    AllowedValues: ["OFF", MOVE, DELETE]
    ConstraintDescription: use one of OFF, MOVE, DELETE
    Default: "OFF"
  RetentionDuration:
    Type: String
    Description: How long a file stays after its commit_time. DELETE needs more than 7 days.
    Default: 30 days
  MoveDestination:
    Type: String
    Description: For MOVE, a folder outside the source. Another bucket needs cleanSource.moveAccount in Options.
    Default: ""
  WaitForCompletion:
    Type: String
    Description: Keep a run alive until cleaning is done.
    AllowedValues: ["true", "false"]
    ConstraintDescription: use one of true, false
    Default: "false"
  WhenIdle:
    Type: String
    Description: Clean even when no file arrives.
    AllowedValues: ["true", "false"]
    ConstraintDescription: use one of true, false
    Default: "false"
  Trigger:
    Type: String
    Description: What starts a run. Under manual, only `tidyload run` does.
    AllowedValues: [events, schedule, manual]
    ConstraintDescription: use one of events, schedule, manual
    Default: events
  Format:
    Type: String
    Description: The format of every file. Leave empty to go by each file's extension.
    Default: ""
  Schema:
    Type: String
    Description: The table's columns, in Spark DDL. Leave empty to take them from the files.
    Default: ""
  SchemaHints:
    Type: String
    Description: The types of some columns, in Spark DDL.
    Default: ""
  CurrentTable:
    Type: String
    Description: A folder for a second table, with each file's latest version or each key's latest row.
    Default: ""
  Options:
    Type: String
    Description: 'Any other options, volumes included, as a JSON object: {"pathGlobFilter": "*.csv"}.'
    Default: "{}"
  OptionsFile:
    Type: String
    Description: For options too long for a parameter, an object like Options, with its SHA-256 in its name.
    AllowedPattern: '(s3://[^/*?]+/[^*?]*[0-9a-f]{64}[^*?]*)?'
    ConstraintDescription: use s3://BUCKET/FOLDER/SHA256.json
    Default: ""
  SourceKmsKey:
    Type: String
    Description: The customer managed KMS key of the source's files, by its ARN. Put commas between several. The command adds the bucket's default.
    AllowedPattern: '(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+(,arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)*)?'
    ConstraintDescription: use a key's ARN, arn:aws:kms:REGION:ACCOUNT:key/ID, and not an alias
    Default: ""
  TableKmsKey:
    Type: String
    Description: A customer managed KMS key to encrypt the table with, by its ARN. Earlier keys follow, after commas. The command adds the bucket's default.
    AllowedPattern: '(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+(,arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)*)?'
    ConstraintDescription: use a key's ARN, arn:aws:kms:REGION:ACCOUNT:key/ID, and not an alias
    Default: ""
  SourceTopic:
    Type: String
    Description: An SNS topic that already gets the bucket's events. The bucket is then not touched.
    AllowedPattern: '(arn:aws[a-z-]*:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?'
    ConstraintDescription: use a standard topic's ARN, arn:aws:sns:REGION:ACCOUNT:NAME
    Default: ""
  EventBridge:
    Type: String
    Description: >-
      With auto, the bucket gets a free notification for the source, unless its EventBridge delivery is on or S3 refuses one.
      With true, that delivery is turned on. With false, send the bucket's notifications to QueueArn yourself.
    AllowedValues: [auto, "true", "false"]
    ConstraintDescription: use one of auto, true, false
    Default: auto
  GlueDatabase:
    Type: String
    Description: A Glue database to register the table in, for Athena. It is created if it is missing.
    AllowedPattern: '[a-z0-9_-]{0,255}'
    ConstraintDescription: use lower-case letters, digits, underscores and hyphens
    Default: ""
  GlueTable:
    Type: String
    Description: The table's name in Glue. Leave empty for the stream's, in lower case with underscores.
    AllowedPattern: '[a-z0-9_{}]{0,255}'
    ConstraintDescription: use lower-case letters, digits, underscores and placeholders
    Default: ""
  AlarmTopic:
    Type: String
    Description: The SNS topic that alarms go to. Leave empty for a new one.
    AllowedPattern: '(arn:aws[a-z-]*:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?'
    ConstraintDescription: use a standard topic's ARN, arn:aws:sns:REGION:ACCOUNT:NAME
    Default: ""
  AlarmEmail:
    Type: String
    Description: An address to subscribe to the alarms. AWS sends it a link to confirm.
    AllowedPattern: '([^@\s]+@[^@\s]+\.[^@\s]+)?'
    ConstraintDescription: use one email address
    Default: ""
  BacklogAlarmMinutes:
    Type: Number
    Description: Alarm when a file has waited this long to be loaded.
    MinValue: 5
    MaxValue: 100000
    ConstraintDescription: use a whole number from 5 to 100,000
    Default: 60
  CleaningAlarmHours:
    Type: Number
    Description: Alarm when a file has been due for cleaning for this long.
    MinValue: 24
    MaxValue: 100000
    ConstraintDescription: use a whole number from 24 to 100,000
    Default: 96
  Dashboard:
    Type: String
    Description: Make a CloudWatch dashboard for the stream, and send its metrics. That costs about $4 a month.
    AllowedValues: ["true", "false"]
    ConstraintDescription: use one of true, false
    Default: "false"
  Tracing:
    Type: String
    Description: Trace runs and functions with X-Ray.
    AllowedValues: ["true", "false"]
    ConstraintDescription: use one of true, false
    Default: "false"
  LogRetentionDays:
    Type: Number
    Description: How long logs are kept.
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
    ConstraintDescription: >-
      use one of 1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653
    Default: 30
  IngestMemory:
    Type: Number
    Description: The ingest function's memory in MB. Lambda gives one vCPU for each 1,769.
    MinValue: 1024
    MaxValue: 10240
    ConstraintDescription: use a whole number from 1,024 to 10,240
    Default: 1769
  TableMemory:
    Type: Number
    Description: The memory in MB of the commit and clean functions. A Delta table needs about 10 for each 1,000 data files.
    MinValue: 1769
    MaxValue: 10240
    ConstraintDescription: use a whole number from 1,769 to 10,240
    Default: 1769
  PermissionsBoundary:
    Type: String
    Description: A managed policy to set as the permissions boundary of every role.
    AllowedPattern: '(arn:aws[a-z-]*:iam::([0-9]{12}|aws):policy/[!-~]+)?'
    ConstraintDescription: use a policy's ARN, arn:aws:iam::ACCOUNT:policy/NAME
    Default: ""
  Tags:
    Type: String
    Description: Tags for every resource, such as team=data,env=prod. With plain SAM, use `sam deploy --tags`.
    AllowedPattern: '([^,="\\]{1,128}=[^,"\\]{0,256}(,[^,="\\]{1,128}=[^,"\\]{0,256}){0,49})?'
    ConstraintDescription: use up to 50 pairs with commas between them, such as team=data,env=prod
    Default: ""
  Release:
    Type: String
    Description: Where the tidyload command records which code it deployed. With plain SAM, leave it empty.
    Default: ""
  ExistingState:
    Type: String
    Description: Go on from the state table that an earlier stack of this stream left. Keep it as first set.
    AllowedValues: ["true", "false"]
    ConstraintDescription: use one of true, false
    Default: "false"

Conditions:
  CreatesState: !Equals [!Ref ExistingState, "false"]
  Cleans: !Not [!Equals [!Ref CleanSource, "OFF"]]
  Moves: !Equals [!Ref CleanSource, MOVE]
  HasSourceKey: !Not [!Equals [!Ref SourceKmsKey, ""]]
  HasTableKey: !Not [!Equals [!Ref TableKmsKey, ""]]
  MovesWithKey: !And [!Condition Moves, !Condition HasSourceKey]
  HasSourceTopic: !Not [!Equals [!Ref SourceTopic, ""]]
  UsesEventBridge: !And [!Equals [!Ref EventBridge, "true"], !Not [!Condition HasSourceTopic]]
  ChoosesEvents: !And [!Equals [!Ref EventBridge, auto], !Not [!Condition HasSourceTopic]]
  MayUseEventBridge: !Or [!Condition UsesEventBridge, !Condition ChoosesEvents]
  HasOptionsFile: !Not [!Equals [!Ref OptionsFile, ""]]
  HasGlue: !Not [!Equals [!Ref GlueDatabase, ""]]
  IsDelta: !Equals [!Ref TableFormat, delta]
  IsIceberg: !Not [!Condition IsDelta]
  IsGlueIceberg: !And [!Condition IsIceberg, !Condition HasGlue]
  IsS3Tables: !And [!Condition IsIceberg, !Not [!Condition HasGlue]]
  CreatesAlarmTopic: !Equals [!Ref AlarmTopic, ""]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasDashboard: !Equals [!Ref Dashboard, "true"]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  Traces: !Equals [!Ref Tracing, "true"]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: app.handler
    MemorySize: 512
    Layers:
      - !Ref CoreLayer
    Tracing: !If [Traces, Active, PassThrough]
    LoggingConfig:
      LogGroup: !Ref Logs
    Environment:
      Variables:
        STREAM_NAME: !Ref StreamName
        QUEUE_URL: !Ref Queue
        DASHBOARD: !Ref Dashboard
        TABLE_KMS_KEY: !Select [0, !Split [",", !Ref TableKmsKey]]
        # Never set in a stack. `sam local invoke --env-vars` can give a value only to what is named here.
        AWS_ENDPOINT_URL: !Ref AWS::NoValue

Resources:
  # ---- Layers. pyarrow and deltalake do not fit in one function. A stack has one table layer.

  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Sub tidyload-${StreamName}_core
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  ArrowLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Sub tidyload-${StreamName}_arrow
      ContentUri: layers/arrow
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  DeltaLayer:
    Type: AWS::Serverless::LayerVersion
    Condition: IsDelta
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Sub tidyload-${StreamName}_delta
      ContentUri: layers/delta
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  IcebergLayer:
    Type: AWS::Serverless::LayerVersion
    Condition: IsIceberg
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Sub tidyload-${StreamName}_iceberg
      ContentUri: layers/iceberg
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  # ---- What the roles share. They are written out, as SAM's own may write to any log group.

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  LoggingPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${Logs}:log-stream:*
          - !If
            - Traces
            - Effect: Allow
              Action:
                - xray:PutTraceSegments
                - xray:PutTelemetryRecords
                - xray:GetSamplingRules
                - xray:GetSamplingTargets
              Resource: "*"  # these actions take no other
            - !Ref AWS::NoValue

  SignalPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            Condition:
              ForAllValues:StringEquals:
                events:source: tidyload

  # To start a run, now or by a delayed message.
  RunPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: states:StartExecution
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:tidyload-${StreamName}
          - Effect: Allow
            Action: states:DescribeExecution
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:tidyload-${StreamName}:*
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn

  # To find the stack's settings, and to notice that a restored state has older ones.
  SettingsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ssm:GetParametersByPath
            Resource:
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tidyload/streams
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tidyload/streams/*
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId
          - !If
            - HasOptionsFile
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Join ["", !Split ["s3://", !Sub "arn:${AWS::Partition}:s3:::${OptionsFile}"]]
            - !Ref AWS::NoValue

  TableKeyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasTableKey
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Split [",", !Ref TableKmsKey]
            Condition:
              StringEquals:
                kms:ViaService:
                  - !Sub s3.${AWS::Region}.amazonaws.com
                  - !If [IsS3Tables, !Sub "s3tables.${AWS::Region}.amazonaws.com", !Ref AWS::NoValue]

  # An Iceberg table is found through its catalog. S3 Tables also authorises the reading of its files.
  CatalogReadPolicy:
    Type: AWS::IAM::Policy
    Condition: IsIceberg
    Properties:
      PolicyName: catalog-read
      Roles: [!Ref SetupRole, !Ref OrchestratorRole, !Ref CommitRole, !Ref CleanRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - !If
            - IsS3Tables
            - Effect: Allow
              Action: [s3tables:GetTableMetadataLocation, s3tables:GetTableData]
              Resource: !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}/table/*
              Condition:
                StringLike:
                  s3tables:namespace: !GetAtt Settings.S3TablesNamespace
                  s3tables:tableName: !Split [",", !GetAtt Settings.S3TablesNames]
            - Effect: Allow
              Action: glue:GetTable
              Resource: !Split [",", !GetAtt Settings.GlueArns]

  # S3 Tables chooses where a table's files go, so the table is made before the first batch is read.
  S3TablesCreatePolicy:
    Type: AWS::IAM::Policy
    Condition: IsS3Tables
    Properties:
      PolicyName: s3-tables-create
      Roles: [!Ref OrchestratorRole, !Ref CommitRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3tables:CreateNamespace
            Resource: !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}
          - Effect: Allow
            Action: s3tables:CreateTable
            Resource: !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}
            Condition:
              StringLike:
                s3tables:namespace: !GetAtt Settings.S3TablesNamespace
          - !If
            - HasTableKey
            - Effect: Allow
              Action: s3tables:PutTableEncryption
              Resource: !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}/table/*
              Condition:
                StringLike:
                  s3tables:namespace: !GetAtt Settings.S3TablesNamespace
            - !Ref AWS::NoValue
          - !If
            - HasTableKey
            - Effect: Allow
              Action: kms:DescribeKey
              Resource: !Split [",", !Ref TableKmsKey]
            - !Ref AWS::NoValue

  DerivedTablesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Settings.CurrentBucket}
              - !Sub arn:${AWS::Partition}:s3:::${Settings.DerivedBucket}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Settings.CurrentBucket}/${Settings.CurrentPrefix}*
              - !Sub arn:${AWS::Partition}:s3:::${Settings.DerivedBucket}/${Settings.DerivedPrefix}*

  # Glue assumes it to compact an Iceberg table, expire its snapshots and delete its orphan files.
  OptimizerRole:
    Type: AWS::IAM::Role
    Condition: IsGlueIceberg
    Properties:
      Path: !Sub /tidyload/${StreamName}/  # by which the stream knows the optimizers that it made
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: glue.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref DerivedTablesPolicy
        - !If [HasTableKey, !Ref TableKeyPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: optimizer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*
              - Effect: Allow
                Action: [glue:GetTable, glue:UpdateTable]
                Resource: !Split [",", !GetAtt Settings.GlueArns]
              - Effect: Allow
                Action: lakeformation:GetDataAccess
                Resource: "*"  # it takes no other, and gives only what Lake Formation has granted
              - Effect: Allow
                Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:PutLogEvents]
                Resource:
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws-glue/iceberg-*
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws-glue/iceberg-*:log-stream:*

  # ---- Settings are checked before anything that uses them is made, and put in force last.

  SetupFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_setup
      CodeUri: functions/setup
      Role: !GetAtt SetupRole.Arn
      Timeout: 280
      EphemeralStorage: {Size: 10240}  # a Delta table's log is read from local copies
      Layers:
        - !If [IsIceberg, !Ref IcebergLayer, !Ref DeltaLayer]

  SetupRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
        - !Ref SettingsPolicy
        - !If [HasTableKey, !Ref TableKeyPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: setup
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:DescribeTable, dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_discover
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_commit
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_clean

  # Apart from the role, because only Settings can say which buckets a volume path stands for.
  SetupBucketPolicy:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: buckets
      Roles:
        - !Ref SetupRole
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetEncryptionConfiguration]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
              - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
          - Effect: Allow
            Action: s3:GetObject
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
              - !If
                - IsIceberg
                - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}metadata/*
                - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}_delta_log/*
          - !If
            - IsS3Tables
            - Effect: Allow
              Action: [s3:CreateBucket, s3tables:GetTableBucket]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
                - !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}
            - !Ref AWS::NoValue
          - !If
            - UsesEventBridge
            - Effect: Allow
              Action: [s3:GetBucketNotification, s3:PutBucketNotification]
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
            - !Ref AWS::NoValue

  Settings:
    Type: Custom::Settings
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      ServiceTimeout: 300
      StreamName: !Ref StreamName
      ExistingState: !Ref ExistingState
      GlueDatabase: !Ref GlueDatabase
      GlueTable: !Ref GlueTable
      Source: !Ref Source
      Table: !Ref Table
      TableFormat: !Ref TableFormat
      CleanSource: !Ref CleanSource
      RetentionDuration: !Ref RetentionDuration
      MoveDestination: !Ref MoveDestination
      WaitForCompletion: !Ref WaitForCompletion
      WhenIdle: !Ref WhenIdle
      Trigger: !Ref Trigger
      Format: !Ref Format
      Schema: !Ref Schema
      SchemaHints: !Ref SchemaHints
      CurrentTable: !Ref CurrentTable
      Options: !Ref Options
      OptionsFile: !Ref OptionsFile

  Activation:
    Type: Custom::Activation
    DependsOn: [Registration, SetupBucketPolicy, QueuePolicy, DiscoverFunction]
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      ServiceTimeout: 300
      StateTable: !If [CreatesState, !Ref StateTable, !Sub "tidyload-${StreamName}"]
      StateFormat: 3  # so that an upgrade of the code alone is activated too
      Workflow: !Ref Workflow
      Policies:  # so that the table is checked, and the first run starts, once they are in force
        - !If [IsIceberg, !Ref CatalogReadPolicy, ""]
        - !If [IsS3Tables, !Ref S3TablesCreatePolicy, ""]
      Subscription: !If [HasSourceTopic, !Ref SourceSubscription, ""]  # so that the first listing follows it
      Source: !Ref Source
      Table: !Ref Table
      TableFormat: !Ref TableFormat
      CleanSource: !Ref CleanSource
      RetentionDuration: !Ref RetentionDuration
      MoveDestination: !Ref MoveDestination
      WaitForCompletion: !Ref WaitForCompletion
      WhenIdle: !Ref WhenIdle
      Trigger: !Ref Trigger
      Format: !Ref Format
      Schema: !Ref Schema
      SchemaHints: !Ref SchemaHints
      CurrentTable: !Ref CurrentTable
      Options: !Ref Options
      OptionsFile: !Ref OptionsFile
      # These go into the state too, so that a stack that replaces this one starts from them.
      Stack:
        SourceKmsKey: !Ref SourceKmsKey
        TableKmsKey: !Ref TableKmsKey
        SourceTopic: !Ref SourceTopic
        EventBridge: !Ref EventBridge
        GlueDatabase: !Ref GlueDatabase
        GlueTable: !Ref GlueTable
        AlarmTopic: !Ref AlarmTopic
        AlarmEmail: !Ref AlarmEmail
        BacklogAlarmMinutes: !Ref BacklogAlarmMinutes
        CleaningAlarmHours: !Ref CleaningAlarmHours
        Dashboard: !Ref Dashboard
        Tracing: !Ref Tracing
        LogRetentionDays: !Ref LogRetentionDays
        IngestMemory: !Ref IngestMemory
        TableMemory: !Ref TableMemory
        PermissionsBoundary: !Ref PermissionsBoundary
        Tags: !Ref Tags

  # Tells the tidyload command, and other streams on the same source, that this stream exists.
  Registration:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /tidyload/streams/${StreamName}
      Type: String
      Value: !Sub >-
        {"format": 1, "name": "${StreamName}", "cleanSource": "${CleanSource}",
        "source": "s3://${Settings.SourceBucket}/${Settings.SourcePrefix}",
        "table": "${Settings.TableFolder}", "catalog": "${Settings.CatalogName}", "patterns": ${Settings.Patterns},
        "archive": "s3://${Settings.ArchiveBucket}/${Settings.ArchivePrefix}", "current": "${Settings.CurrentUri}",
        "derived": "${Settings.DerivedUri}",
        "queue": "${Queue}", "deadLetters": "${DeadLetterQueue}", "stack": "${AWS::StackId}"}

  # Written after the settings are in force. A state whose settings are older than this was restored.
  SettingsStamp:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /tidyload/streams/${StreamName}/settings
      Type: String
      Value: !GetAtt Activation.Stamp

  # ---- State

  StateTable:
    Type: AWS::DynamoDB::Table
    Condition: CreatesState
    DependsOn: Settings
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub tidyload-${StreamName}
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: queue, AttributeType: S}
        - {AttributeName: rank, AttributeType: "N"}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: queues
          KeySchema:
            - {AttributeName: queue, KeyType: HASH}
            - {AttributeName: rank, KeyType: RANGE}
          Projection:
            ProjectionType: KEYS_ONLY
      # Only the records of runs expire. A file's state never does.
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: {SSEEnabled: true}

  # ---- Discovery

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 345600
      VisibilityTimeout: 1020  # six timeouts of the function, and the longest batchDelay
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 6

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues:
        - !Ref Queue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !GetAtt ObjectCreatedRule.Arn
          # For a classic notification. A bucket's ARN names no account, so the owner is checked too.
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
          - !If
            - HasSourceTopic
            - Effect: Allow
              Principal: {Service: sns.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition:
                ArnEquals:
                  aws:SourceArn: !Ref SourceTopic
            - !Ref AWS::NoValue

  SourceSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasSourceTopic
    DependsOn: QueuePolicy
    Properties:
      TopicArn: !Ref SourceTopic
      Protocol: sqs
      Endpoint: !GetAtt Queue.Arn
      RawMessageDelivery: true

  # Apart from the other policies, so that it stays until the notification has been removed.
  NotificationPolicy:
    Type: AWS::IAM::Policy
    Condition: ChoosesEvents
    Properties:
      PolicyName: notification
      Roles: [!Ref SetupRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetBucketNotification, s3:PutBucketNotification]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}

  # After the checks, so that a refused deployment leaves the bucket alone. A second listing covers the gap.
  Notification:
    Type: Custom::Notification
    Condition: ChoosesEvents
    DependsOn: [Activation, NotificationPolicy]
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      ServiceTimeout: 300
      Bucket: !GetAtt Settings.SourceBucket
      Prefix: !GetAtt Settings.SourcePrefix
      QueueArn: !GetAtt Queue.Arn

  ObjectCreatedRule:
    Type: AWS::Events::Rule
    Properties:
      State: !If [MayUseEventBridge, ENABLED, DISABLED]
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Restore Completed]
        detail:
          bucket:
            name:
              - !GetAtt Settings.SourceBucket
          object:
            key:
              - prefix: !GetAtt Settings.SourcePrefix
              - prefix: !GetAtt Settings.EncodedSourcePrefix
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn

  # Events wait in the queue until the settings are in force.
  QueueReader:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: Activation
    Properties:
      FunctionName: !Ref DiscoverFunction
      EventSourceArn: !GetAtt Queue.Arn
      BatchSize: 1000
      MaximumBatchingWindowInSeconds: !GetAtt Settings.BatchDelay
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig:
        MaximumConcurrency: 4  # an account's functions share a limit, which is as low as 10 in a new one

  DiscoverFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_discover
      CodeUri: functions/discover
      Role: !GetAtt DiscoverRole.Arn
      Timeout: 120
      RecursiveLoop: Allow  # a long listing invokes itself to go on, each time from a later key
      Events:
        Schedule:
          Type: Schedule
          Properties:
            Schedule: !GetAtt Settings.Schedule
            Input: '{"action": "schedule"}'
        Backfill:
          Type: Schedule
          Properties:
            Schedule: !GetAtt Settings.Backfill
            Input: '{"action": "backfill"}'
        Watch:
          Type: Schedule
          Properties:
            Schedule: rate(15 minutes)
            Input: '{"action": "watch"}'

  DiscoverRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
        - !Ref SignalPolicy
        - !Ref RunPolicy
      Policies:
        - PolicyName: discover
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:PartiQLInsert
                Resource:
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}/index/queues
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt Queue.Arn
              # Here and below: without ListBucket, S3 answers 403 for a key that is missing.
              - Effect: Allow
                Action: [s3:ListBucket, s3:ListBucketVersions, s3:GetBucketVersioning, s3:GetBucketNotification]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_discover
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_commit

  # ---- A run

  Workflow:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub tidyload-${StreamName}
      Role: !GetAtt WorkflowRole.Arn
      Tracing:
        Enabled: !If [Traces, true, false]
      DefinitionUri: functions/orchestrator/workflow.asl.json
      DefinitionSubstitutions:
        Orchestrator: !GetAtt OrchestratorFunction.Arn
        Ingest: !GetAtt IngestFunction.Arn
        Commit: !GetAtt CommitFunction.Arn
        Clean: !GetAtt CleanFunction.Arn

  WorkflowRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: states.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
      Policies:
        - PolicyName: workflow
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !GetAtt OrchestratorFunction.Arn
                  - !GetAtt IngestFunction.Arn
                  - !GetAtt CommitFunction.Arn
                  - !GetAtt CleanFunction.Arn

  OrchestratorFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_orchestrator
      CodeUri: functions/orchestrator
      Role: !GetAtt OrchestratorRole.Arn
      Timeout: 300
      MemorySize: 1024
      EphemeralStorage: {Size: 10240}  # a Delta table's log is read from local copies
      RecursiveLoop: Allow  # a run's end starts the next, for as long as files keep coming
      Layers:
        - !If [IsIceberg, !Ref IcebergLayer, !Ref DeltaLayer]

  OrchestratorRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
        - !Ref SettingsPolicy
        - !Ref SignalPolicy
        - !Ref RunPolicy
        - !If [HasTableKey, !Ref TableKeyPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: orchestrator
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:PartiQLInsert
                  - dynamodb:PartiQLUpdate
                Resource:
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}/index/queues
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
              - Effect: Allow
                Action: [s3:GetBucketVersioning, s3:ListBucketVersions]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_commit

  IngestFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_ingest
      CodeUri: functions/ingest
      Role: !GetAtt IngestRole.Arn
      Timeout: 900
      MemorySize: !Ref IngestMemory
      EphemeralStorage: {Size: 10240}
      Environment:
        Variables:
          MIMALLOC_PURGE_DELAY: "-1"  # Arrow keeps the memory that it frees. It is paid for either way.
      Layers:
        - !Ref ArrowLayer

  IngestRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
        - !If [HasTableKey, !Ref TableKeyPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: ingest
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
              - Effect: Allow
                Action: [s3:GetObject, s3:GetObjectVersion]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}_tidyload/${StreamName}/*
              - !If
                - IsS3Tables
                - Effect: Allow
                  Action: s3tables:PutTableData
                  Resource: !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}/table/*
                  Condition:
                    StringLike:
                      s3tables:namespace: !GetAtt Settings.S3TablesNamespace
                      s3tables:tableName: !Split [",", !GetAtt Settings.S3TablesNames]
                - Effect: Allow
                  Action: s3:PutObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*.parquet
              - Effect: Deny  # a checkpoint is Parquet too
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}_delta_log/*
              - !If
                - HasSourceKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Split [",", !Ref SourceKmsKey]
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub s3.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  CommitFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_commit
      CodeUri: functions/commit
      Role: !GetAtt CommitRole.Arn
      Timeout: 900
      MemorySize: !Ref TableMemory
      EphemeralStorage: {Size: 10240}  # compaction and derived tables work on local files
      RecursiveLoop: Allow  # a long upgrade or build invokes itself to go on
      Environment:
        Variables:
          STACK_ID: !Ref AWS::StackId
          OPTIMIZER_ROLE: !If [IsGlueIceberg, !GetAtt OptimizerRole.Arn, ""]
          # malloc reuses large buffers, where the kernel would have to clear new pages for each.
          MALLOC_MMAP_THRESHOLD_: "33554432"
          MALLOC_TRIM_THRESHOLD_: "134217728"
      Events:
        Maintenance:
          Type: Schedule
          Properties:
            Schedule: rate(6 hours)
            Input: '{"action": "maintain"}'
      Layers:
        - !If [IsIceberg, !Ref IcebergLayer, !Ref DeltaLayer]

  CommitRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
        - !Ref SettingsPolicy
        - !Ref SignalPolicy
        - !Ref RunPolicy
        - !Ref DerivedTablesPolicy
        - !If [HasTableKey, !Ref TableKeyPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: commit
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:Scan
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:PartiQLInsert
                  - dynamodb:PartiQLUpdate
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_commit
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_discover
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
              # In a Delta table it also compacts data files, and removes those that no version names.
              - Effect: Allow
                Action: [s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
                  - !If
                    - IsDelta
                    - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*
                    - !Ref AWS::NoValue
              - !If
                - IsS3Tables
                - Effect: Allow
                  Action: [s3tables:PutTableData, s3tables:UpdateTableMetadataLocation]
                  Resource: !Sub arn:${AWS::Partition}:s3tables:${AWS::Region}:${AWS::AccountId}:bucket/${Settings.S3TablesBucket}/table/*
                  Condition:
                    StringLike:
                      s3tables:namespace: !GetAtt Settings.S3TablesNamespace
                      s3tables:tableName: !Split [",", !GetAtt Settings.S3TablesNames]
                - !Ref AWS::NoValue
              - !If
                - IsGlueIceberg
                - Effect: Allow
                  Action: s3:PutObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}metadata/*
                - !Ref AWS::NoValue
              - !If
                - IsGlueIceberg
                - Effect: Allow
                  Action: [glue:GetTableOptimizer, glue:CreateTableOptimizer, glue:UpdateTableOptimizer]
                  Resource: !Split [",", !GetAtt Settings.GlueArns]
                - !Ref AWS::NoValue
              # Glue's compaction takes no key, so it stays off unless the bucket's default is the table's key.
              - !If
                - IsGlueIceberg
                - Effect: Allow
                  Action: s3:GetEncryptionConfiguration
                  Resource:
                    - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
                    - !Sub arn:${AWS::Partition}:s3:::${Settings.CurrentBucket}
                    - !Sub arn:${AWS::Partition}:s3:::${Settings.DerivedBucket}
                - !Ref AWS::NoValue
              - !If
                - IsGlueIceberg
                - Effect: Allow
                  Action: iam:PassRole
                  Resource: !GetAtt OptimizerRole.Arn
                  Condition:
                    StringEquals:
                      iam:PassedToService: glue.amazonaws.com
                - !Ref AWS::NoValue
              - !If
                - HasGlue
                - Effect: Allow
                  Action: [glue:CreateDatabase, glue:GetTable, glue:CreateTable, glue:UpdateTable]
                  Resource: !Split [",", !GetAtt Settings.GlueArns]
                - !Ref AWS::NoValue

  CleanFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_clean
      CodeUri: functions/clean
      Role: !GetAtt CleanRole.Arn
      Timeout: 900
      MemorySize: !Ref TableMemory
      EphemeralStorage: {Size: 10240}  # a Delta table's log is read from local copies
      Layers:
        - !If [IsIceberg, !Ref IcebergLayer, !Ref DeltaLayer]

  CleanRole:
    Type: AWS::IAM::Role
    Properties:
      Tags:  # An archive's bucket policy names the role by this, since it must be written before the role exists.
        - {Key: tidyload-cleans, Value: !Ref StreamName}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - !Ref LoggingPolicy
        - !If [HasTableKey, !Ref TableKeyPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: clean
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:PartiQLUpdate
                Resource:
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}/index/queues
              # It reads the settings of any other stream on the same source, and asks it for its proof.
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-*_clean
              - Effect: Allow
                Action: dynamodb:GetItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-*
              - Effect: Allow
                Action: ssm:GetParametersByPath
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tidyload/streams
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tidyload/streams/*
              - Effect: Allow
                Action: states:DescribeExecution
                Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:tidyload-${StreamName}:*
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}*
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.OwnPrefix}_ledger/*
              # A conditional delete needs GetObject too.
              - !If
                - Cleans
                - Effect: Allow
                  Action: [s3:GetObject, s3:DeleteObject]
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
                - !Ref AWS::NoValue
              # A copy takes the object's tags and annotations with it.
              - !If
                - Moves
                - Effect: Allow
                  Action: [s3:GetObjectTagging, s3:GetObjectAnnotation]
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
                - !Ref AWS::NoValue
              - !If
                - Moves
                - Effect: Allow
                  Action:
                    - s3:GetObject
                    - s3:PutObject
                    - s3:PutObjectTagging
                    - s3:PutObjectAnnotation
                    - s3:AbortMultipartUpload
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.ArchiveBucket}/${Settings.ArchivePrefix}*
                - !Ref AWS::NoValue
              - !If
                - Moves
                - Effect: Allow
                  Action: s3:ListBucket
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.ArchiveBucket}
                - !Ref AWS::NoValue
              # In a bucket that still has ACLs, this gives the copy to the bucket's owner.
              - !If
                - Moves
                - Effect: Allow
                  Action: s3:PutObjectAcl
                  Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.ArchiveBucket}/${Settings.ArchivePrefix}*
                  Condition:
                    StringEquals:
                      s3:x-amz-acl: bucket-owner-full-control
                - !Ref AWS::NoValue
              # Another bucket encrypts with its own key, which is not known here. Any key will do, but only through
              # S3 and for the archive. With a bucket key, S3 names the bucket and not the object.
              - !If
                - Moves
                - Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Sub arn:${AWS::Partition}:kms:*:*:key/${Settings.ArchiveKeyId}
                  Condition:
                    StringLike:
                      kms:ViaService: s3.*.amazonaws.com
                      kms:EncryptionContext:aws:s3:arn:
                        - !Sub arn:${AWS::Partition}:s3:::${Settings.ArchiveBucket}
                        - !Sub arn:${AWS::Partition}:s3:::${Settings.ArchiveBucket}/${Settings.ArchivePrefix}*
                - !Ref AWS::NoValue
              - !If
                - MovesWithKey
                - Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Split [",", !Ref SourceKmsKey]
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub s3.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  # ---- Watching. Every 15 minutes the watch counts the tables' problems, and sends a count that is not zero.

  Alarms:
    Type: AWS::SNS::Topic
    Condition: CreatesAlarmTopic
    Properties:
      TopicName: !Sub tidyload-${StreamName}_alarms

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !If [CreatesAlarmTopic, !Ref Alarms, !Ref AlarmTopic]
      Protocol: email
      Endpoint: !Ref AlarmEmail

  RunFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub tidyload-${StreamName}_run-failed
      AlarmDescription: !Sub >-
        A run failed. `tidyload status ${StreamName}` gives the reason.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions:
        - {Name: StateMachineArn, Value: !Ref Workflow}
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 2
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [CreatesAlarmTopic, !Ref Alarms, !Ref AlarmTopic]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub tidyload-${StreamName}_dead-letters
      AlarmDescription: !Sub >-
        Some events could not be recorded. Run `tidyload replay ${StreamName} --dead-letters`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 2
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [CreatesAlarmTopic, !Ref Alarms, !Ref AlarmTopic]

  # It clears before the next watch, so a problem that lasts does not hide the next one.
  NewProblemAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub tidyload-${StreamName}_new-problem
      AlarmDescription: !Sub >-
        A problem has appeared, or has grown. `tidyload status ${StreamName}` names it and its table,
        and gives the command to run.
      Namespace: tidyload
      MetricName: NewProblems
      Dimensions:
        - {Name: service, Value: tidyload}
        - {Name: stream, Value: !Ref StreamName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [CreatesAlarmTopic, !Ref Alarms, !Ref AlarmTopic]

  UnhealthyAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub tidyload-${StreamName}_unhealthy
      AlarmDescription: !Sub >-
        The stream has a problem, and this alarm lasts until it has none. `tidyload status ${StreamName}`
        names it and its table, and gives the command to run.
      Namespace: tidyload
      MetricName: Problems
      Dimensions:
        - {Name: service, Value: tidyload}
        - {Name: stream, Value: !Ref StreamName}
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 2
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [CreatesAlarmTopic, !Ref Alarms, !Ref AlarmTopic]

  StreamDashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardName: !Sub tidyload-${StreamName}_${AWS::Region}  # an account's regions share these names
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "alarm", "width": 24, "height": 2, "properties": {"title": "Alarms", "alarms": [
            "${RunFailedAlarm.Arn}", "${DeadLettersAlarm.Arn}", "${NewProblemAlarm.Arn}", "${UnhealthyAlarm.Arn}"]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Files", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["tidyload", "FilesDiscovered", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "FilesIngested", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "FilesSkipped", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "FilesCleaned", "service", "tidyload", "stream", "${StreamName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Rows", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["tidyload", "Rows", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "MisfitRows", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "RescuedRows", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "RejectedRows", "service", "tidyload", "stream", "${StreamName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Runs", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["AWS/States", "ExecutionsSucceeded", "StateMachineArn", "${Workflow}"],
              ["AWS/States", "ExecutionsFailed", "StateMachineArn", "${Workflow}"],
              ["AWS/States", "ExecutionsAborted", "StateMachineArn", "${Workflow}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Problems", "region": "${AWS::Region}", "stat": "Maximum", "period": 900, "metrics": [
              ["tidyload", "Problems", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "NewProblems", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "CompactionBacklog", "service", "tidyload", "stream", "${StreamName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Events queued", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${Queue.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLetterQueue.QueueName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Errors", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "tidyload-${StreamName}_discover"],
              ["AWS/Lambda", "Errors", "FunctionName", "tidyload-${StreamName}_orchestrator"],
              ["AWS/Lambda", "Errors", "FunctionName", "tidyload-${StreamName}_ingest"],
              ["AWS/Lambda", "Errors", "FunctionName", "tidyload-${StreamName}_commit"],
              ["AWS/Lambda", "Errors", "FunctionName", "tidyload-${StreamName}_clean"],
              ["tidyload", "CleaningFailures", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "SignalFailures", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "CatalogFailures", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "CurrentTableFailures", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "ReadFallbacks", "service", "tidyload", "stream", "${StreamName}"],
              ["tidyload", "DownloadFallbacks", "service", "tidyload", "stream", "${StreamName}"]]}}
        ]}

Outputs:
  StreamName:
    Description: The name to give the tidyload command.
    Value: !Ref StreamName
  StateTableName:
    Description: The DynamoDB table of file state. It outlives the stack.
    Value: !Sub tidyload-${StreamName}
  WorkflowArn:
    Description: The state machine whose executions are the runs.
    Value: !Ref Workflow
  QueueArn:
    Description: The queue of S3 events, which a classic notification can point at.
    Value: !GetAtt Queue.Arn
  Events:
    Condition: ChoosesEvents
    Description: How events come. A notification is free. With eventbridge, AWS bills $1 for each million events in the whole bucket.
    Value: !GetAtt Notification.Way
  QueueUrl:
    Description: The queue of S3 events.
    Value: !Ref Queue
  DeadLetterQueueUrl:
    Description: Events that could not be recorded.
    Value: !Ref DeadLetterQueue
  AlarmTopicArn:
    Description: The topic that alarms go to.
    Value: !If [CreatesAlarmTopic, !Ref Alarms, !Ref AlarmTopic]
  LogGroupName:
    Description: The logs of all the functions.
    Value: !Ref Logs
  Release:
    Description: The code that the tidyload command deployed.
    Value: !Sub tidyload ${Release}
