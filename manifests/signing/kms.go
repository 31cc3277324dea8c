package signing

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

type kmsKey struct {
	client *kms.Client
	// id is the key's ARN, so that an alias that moves cannot part the signatures from the public key.
	id     *string
	public manifests.PublicKey
}

func openKMS(ctx context.Context, id string) (manifests.Signer, error) {
	config, err := awsconfig.LoadFor(ctx, id)
	if err != nil {
		return nil, err
	}
	client := kms.NewFromConfig(config)
	key, err := client.GetPublicKey(ctx, &kms.GetPublicKeyInput{KeyId: &id})
	if err != nil && awsconfig.ErrorCode(err) == "" {
		return nil, problem.Temporary(
			"check the network and the AWS credentials",
			fmt.Errorf("read KMS key %s: %w", id, err),
		)
	}
	if err == nil {
		_, err = manifests.PublicKey(key.PublicKey).Parse()
	}
	if err != nil {
		return nil, problem.New(
			"use an ECC_NIST_P256 signing key, on which these credentials have kms:GetPublicKey and kms:Sign",
			fmt.Errorf("read KMS key %s: %w", id, err),
		)
	}
	return &kmsKey{client, key.KeyId, key.PublicKey}, nil
}

func (k *kmsKey) PublicKey(context.Context) (manifests.PublicKey, error) { return k.public, nil }

func (k *kmsKey) Sign(ctx context.Context, message []byte) ([]byte, error) {
	signed, err := k.client.Sign(ctx, &kms.SignInput{
		KeyId:            k.id,
		Message:          message,
		MessageType:      types.MessageTypeRaw,
		SigningAlgorithm: types.SigningAlgorithmSpecEcdsaSha256,
	})
	if err != nil {
		return nil, problem.Temporary(
			"check that the key is enabled, and that these credentials have kms:Sign on it",
			err,
		)
	}
	return signed.Signature, nil
}
