locals {
  account_manages_key = { Effect = "Allow", Principal = { AWS = "arn:${local.partition}:iam::${local.account}:root" }, Action = ["kms:*"], Resource = ["*"] }
}

resource "aws_kms_key" "data" {
  description         = "Encrypts the waltrail archive ${var.name}. Without it the archive cannot be read."
  enable_key_rotation = true
  tags                = local.tags
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [local.account_manages_key, {
      # Alarms go to an encrypted topic.
      Effect    = "Allow"
      Principal = { Service = "cloudwatch.amazonaws.com" }
      Action    = ["kms:Decrypt", "kms:GenerateDataKey*"]
      Resource  = ["*"]
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_kms_key" "signing" {
  description              = "Signs the seals of the waltrail archive ${var.name}."
  key_usage                = "SIGN_VERIFY"
  customer_master_key_spec = "ECC_NIST_P256"
  tags                     = local.tags
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [local.account_manages_key, {
      Effect    = "Deny"
      Principal = "*"
      Action    = ["kms:Sign"]
      Resource  = ["*"]
      Condition = { ArnNotEquals = { "aws:PrincipalArn" = local.role_arn.audit } }
    }]
  })
}

resource "aws_kms_alias" "key" {
  for_each      = { data = aws_kms_key.data.key_id, signing = aws_kms_key.signing.key_id }
  name          = "alias/${local.prefix}-${each.key}"
  target_key_id = each.value
}
