module "waltrail" {
  source = "../.."

  name                = "shop"
  database_url        = "postgres://archiver@shop.c9akciq32.us-east-1.rds.amazonaws.com/shop"
  database_secret_arn = "arn:aws:secretsmanager:us-east-1:123456789012:secret:shop-archiver-AbCdEf"

  streamer = {
    image                       = "123456789012.dkr.ecr.us-east-1.amazonaws.com/waltrail:1"
    vpc_id                      = "vpc-0123456789abcdef0"
    subnet_ids                  = ["subnet-0123456789abcdef0"]
    database_security_group_ids = ["sg-0123456789abcdef0"]
  }
}
