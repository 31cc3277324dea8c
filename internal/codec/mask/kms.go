package mask

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

// generateDataKey has KMS make a new encryption key, wrapped by kmsKey.
func generateDataKey(ctx context.Context, kmsKey string) (KeyRef, error) {
	config, err := awsconfig.LoadFor(ctx, kmsKey)
	if err != nil {
		return KeyRef{}, err
	}

	input := &kms.GenerateDataKeyInput{KeyId: &kmsKey, KeySpec: types.DataKeySpecAes256}
	output, err := kms.NewFromConfig(config).GenerateDataKey(ctx, input)
	if err != nil {
		return KeyRef{}, kmsProblem("kms:GenerateDataKey", err)
	}
	return KeyRef{KeyID: keyID(output.Plaintext), DataKey: output.CiphertextBlob}, nil
}

// unwrapDataKey has KMS decrypt a key from generateDataKey.
func unwrapDataKey(ctx context.Context, kmsKey string, wrapped []byte) ([]byte, error) {
	config, err := awsconfig.LoadFor(ctx, kmsKey)
	if err != nil {
		return nil, err
	}

	output, err := kms.NewFromConfig(config).Decrypt(ctx, &kms.DecryptInput{KeyId: &kmsKey, CiphertextBlob: wrapped})
	if err != nil {
		return nil, kmsProblem("kms:Decrypt", err)
	}
	return output.Plaintext, nil
}

func kmsProblem(permission string, err error) error {
	fix := "check --encryption-key, and that these credentials have " + permission + " on it"
	return problem.Temporary(fix, fmt.Errorf("use the encryption key: %w", err))
}
