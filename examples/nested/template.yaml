AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: A bucket and two tidyload streams, as nested applications.

Resources:
  Lake:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      # tidyload would turn this on, but an update of this resource could then turn it off.
      NotificationConfiguration:
        EventBridgeConfiguration:
          EventBridgeEnabled: true

  Alarms:
    Type: AWS::SNS::Topic

  Orders:
    Type: AWS::Serverless::Application
    Properties:
      Location: ../../template.yaml  # in a clone of tidyload
      Parameters:
        StreamName: orders
        Source: !Sub s3://${Lake}/landing/orders/
        Table: !Sub s3://${Lake}/tables/orders/
        SchemaHints: order_id BIGINT, total DECIMAL(12,2)
        CleanSource: MOVE
        MoveDestination: !Sub s3://${Lake}/archive/orders/
        RetentionDuration: 14 days
        GlueDatabase: shop
        AlarmTopic: !Ref Alarms

  Clicks:
    Type: AWS::Serverless::Application
    Properties:
      Location: ../../template.yaml
      Parameters:
        StreamName: clicks
        Source: !Sub s3://${Lake}/landing/clicks/
        Table: !Sub s3://${Lake}/tables/clicks/
        Format: json
        Options: '{"inferColumnTypes": true, "pathGlobFilter": "*.gz"}'
        CleanSource: DELETE
        GlueDatabase: shop
        AlarmTopic: !Ref Alarms

Outputs:
  Bucket:
    Description: Upload to landing/orders/ or landing/clicks/ in this bucket.
    Value: !Ref Lake
  OrdersWorkflow:
    Description: The state machine whose executions are the runs of the stream orders.
    Value: !GetAtt Orders.Outputs.WorkflowArn
