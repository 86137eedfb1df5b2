AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: tidyload - loads each file under an S3 prefix into a Delta table exactly once, then cleans it up.

Parameters:
  StreamName:
    Type: String
    Description: The name that the tidyload command knows this stream by. It cannot change.
    AllowedPattern: "[A-Za-z0-9][A-Za-z0-9-]{0,39}"
    ConstraintDescription: must be up to 40 letters, digits and hyphens
  Source:
    Type: String
    Description: The folder that files land in, as s3://BUCKET/PREFIX/. It cannot change.
    AllowedPattern: "s3://[a-z0-9][a-z0-9.-]+(/.*)?"
    ConstraintDescription: must be s3://BUCKET/PREFIX/
  Table:
    Type: String
    Description: The Delta table's folder, outside the source, as s3://BUCKET/PREFIX/. It cannot change.
    AllowedPattern: "s3://[a-z0-9][a-z0-9.-]+(/.*)?"
    ConstraintDescription: must be s3://BUCKET/PREFIX/
  CleanSource:
    Type: String
    Description: What happens to a loaded file once its retention has passed.
    AllowedValues: ["OFF", MOVE, DELETE]
    Default: "OFF"
  RetentionDuration:
    Type: String
    Description: How long a file stays after its commit_time. DELETE needs more than 7 days.
    Default: 30 days
  MoveDestination:
    Type: String
    Description: For MOVE, a folder in the source's bucket and outside the source.
    Default: ""
  WaitForCompletion:
    Type: String
    Description: Keep a run alive until cleaning is done.
    AllowedValues: ["true", "false"]
    Default: "false"
  WhenIdle:
    Type: String
    Description: Clean even when no file arrives.
    AllowedValues: ["true", "false"]
    Default: "false"
  Trigger:
    Type: String
    Description: What starts a run. Under manual, only `tidyload run` does.
    AllowedValues: [events, schedule, manual]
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
  Options:
    Type: String
    Description: 'Any other options, as a JSON object: {"pathGlobFilter": "*.csv"}.'
    Default: "{}"
  IngestMemory:
    Type: Number
    Description: The ingest function's memory in MB. Lambda gives one vCPU for each 1,769.
    MinValue: 1024
    MaxValue: 10240
    Default: 1769
  ExistingState:
    Type: String
    Description: Go on from the state table that an earlier stack of this stream left. Keep it as first set.
    AllowedValues: ["true", "false"]
    Default: "false"

Conditions:
  CreatesState: !Equals [!Ref ExistingState, "false"]
  Cleans: !Not [!Equals [!Ref CleanSource, "OFF"]]
  Moves: !Equals [!Ref CleanSource, MOVE]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: app.handler
    MemorySize: 512
    Layers:
      - !Ref CoreLayer
    Environment:
      Variables:
        STREAM_NAME: !Ref StreamName

Resources:
  # ---- Layers. pyarrow and deltalake do not fit in one function.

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
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Sub tidyload-${StreamName}_delta
      ContentUri: layers/delta
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  # ---- Settings are checked before anything that uses them is made, and put in force last.

  SetupFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_setup
      CodeUri: functions/setup
      Timeout: 180
      Layers:
        - !Ref DeltaLayer
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem]
              Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
            - Effect: Allow
              Action: ssm:GetParametersByPath
              Resource:
                - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tidyload/streams
                - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tidyload/streams/*
            - Effect: Allow
              Action: [s3:GetBucketNotification, s3:PutBucketNotification]
              Resource: !Sub
                - arn:${AWS::Partition}:s3:::${Bucket}
                - Bucket: !Select [2, !Split ["/", !Ref Source]]
            - Effect: Allow
              Action: s3:ListBucket
              Resource: !Sub
                - arn:${AWS::Partition}:s3:::${Bucket}
                - Bucket: !Select [2, !Split ["/", !Ref Table]]
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub
                - arn:${AWS::Partition}:s3:::${Path}*_delta_log/*
                - Path: !Select [1, !Split ["s3://", !Ref Table]]
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource:
                - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_discover
                - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_clean

  Settings:
    Type: Custom::Settings
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      ServiceTimeout: 300
      StreamName: !Ref StreamName
      ExistingState: !Ref ExistingState
      Source: !Ref Source
      Table: !Ref Table
      CleanSource: !Ref CleanSource
      RetentionDuration: !Ref RetentionDuration
      MoveDestination: !Ref MoveDestination
      WaitForCompletion: !Ref WaitForCompletion
      WhenIdle: !Ref WhenIdle
      Trigger: !Ref Trigger
      Format: !Ref Format
      Schema: !Ref Schema
      SchemaHints: !Ref SchemaHints
      Options: !Ref Options

  Activation:
    Type: Custom::Activation
    DependsOn: [Registration, ObjectCreatedRule, QueuePolicy, DiscoverFunction]
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      ServiceTimeout: 300
      StateTable: !If [CreatesState, !Ref StateTable, !Sub "tidyload-${StreamName}"]
      Workflow: !Ref Workflow
      Source: !Ref Source
      Table: !Ref Table
      CleanSource: !Ref CleanSource
      RetentionDuration: !Ref RetentionDuration
      MoveDestination: !Ref MoveDestination
      WaitForCompletion: !Ref WaitForCompletion
      WhenIdle: !Ref WhenIdle
      Trigger: !Ref Trigger
      Format: !Ref Format
      Schema: !Ref Schema
      SchemaHints: !Ref SchemaHints
      Options: !Ref Options

  # Tells the tidyload command, and other streams on the same source, that this stream exists.
  Registration:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /tidyload/streams/${StreamName}
      Type: String
      Value: !Sub >-
        {"format": 1, "name": "${StreamName}", "cleanSource": "${CleanSource}",
        "source": "s3://${Settings.SourceBucket}/${Settings.SourcePrefix}",
        "table": "s3://${Settings.TableBucket}/${Settings.TablePrefix}",
        "archive": "s3://${Settings.SourceBucket}/${Settings.ArchivePrefix}",
        "queue": "${Queue}", "deadLetters": "${DeadLetterQueue}"}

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

  ObjectCreatedRule:
    Type: AWS::Events::Rule
    Properties:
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
        MaximumConcurrency: 16

  DiscoverFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_discover
      CodeUri: functions/discover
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
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem]
              Resource:
                - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
                - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}/index/queues
            - Effect: Allow
              Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
              Resource: !GetAtt Queue.Arn
            # Here and below: without ListBucket, S3 answers 403 for a key that is missing.
            - Effect: Allow
              Action: s3:ListBucket
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:tidyload-${StreamName}
            - Effect: Allow
              Action: states:DescribeExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:tidyload-${StreamName}:*
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:tidyload-${StreamName}_discover

  # ---- A run

  Workflow:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub tidyload-${StreamName}
      DefinitionUri: functions/orchestrator/workflow.asl.json
      DefinitionSubstitutions:
        Orchestrator: !GetAtt OrchestratorFunction.Arn
        Ingest: !GetAtt IngestFunction.Arn
        Commit: !GetAtt CommitFunction.Arn
        Clean: !GetAtt CleanFunction.Arn
      Policies:
        - Statement:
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
      Timeout: 300
      MemorySize: 1024
      Layers:
        - !Ref DeltaLayer
      Policies:
        - Statement:
            - Effect: Allow
              Action:
                - dynamodb:GetItem
                - dynamodb:BatchGetItem
                - dynamodb:Query
                - dynamodb:PutItem
                - dynamodb:UpdateItem
                - dynamodb:DeleteItem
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
                - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}_delta_log/*
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject]
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}_tidyload/${StreamName}/*
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:tidyload-${StreamName}
            - Effect: Allow
              Action: states:DescribeExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:tidyload-${StreamName}:*

  IngestFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_ingest
      CodeUri: functions/ingest
      Timeout: 900
      MemorySize: !Ref IngestMemory
      EphemeralStorage: {Size: 10240}
      Layers:
        - !Ref ArrowLayer
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem]
              Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
            - Effect: Allow
              Action: s3:ListBucket
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}
                - !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject]
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}_tidyload/${StreamName}/*
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*.parquet

  CommitFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_commit
      CodeUri: functions/commit
      Timeout: 900
      MemorySize: 1769
      Events:
        Maintenance:
          Type: Schedule
          Properties:
            Schedule: rate(6 hours)
            Input: '{"action": "maintain"}'
      Layers:
        - !Ref DeltaLayer
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem, dynamodb:BatchWriteItem]
              Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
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
            # Besides the log, it compacts data files and removes those that no version names.
            - Effect: Allow
              Action: [s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}*

  CleanFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub tidyload-${StreamName}_clean
      CodeUri: functions/clean
      Timeout: 900
      MemorySize: 1024
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem, dynamodb:DeleteItem]
              Resource:
                - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}
                - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/tidyload-${StreamName}/index/queues
            # It reads its own state, and that of any other stream on the same source.
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem]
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
              Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.TableBucket}/${Settings.TablePrefix}_delta_log/*
            # A conditional delete needs GetObject too.
            - !If
              - Cleans
              - Effect: Allow
                Action: [s3:GetObject, s3:GetObjectTagging, s3:DeleteObject]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.SourcePrefix}*
              - !Ref AWS::NoValue
            - !If
              - Moves
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:PutObjectTagging, s3:AbortMultipartUpload]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Settings.SourceBucket}/${Settings.ArchivePrefix}*
              - !Ref AWS::NoValue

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
    Description: The queue of S3 events.
    Value: !GetAtt Queue.Arn
  QueueUrl:
    Description: The queue of S3 events.
    Value: !Ref Queue
  DeadLetterQueueUrl:
    Description: Events that could not be recorded.
    Value: !Ref DeadLetterQueue
