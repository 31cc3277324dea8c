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

// kmsKey implements manifests.Signer with an asymmetric key in AWS KMS.
type kmsKey struct {
	client *kms.Client
	// id is the key's ARN, and never an alias, which could move to a key that does not match public.
	id     *string
	public manifests.PublicKey
}

func openKMS(ctx context.Context, id string) (manifests.Signer, error) {
	const keyFix = "use an ECC_NIST_P256 signing key, on which these credentials have kms:GetPublicKey and kms:Sign"
	wrap := func(err error) error { return fmt.Errorf("read KMS key %s: %w", id, err) }

	config, err := awsconfig.LoadFor(ctx, id)
	if err != nil {
		return nil, err
	}
	client := kms.NewFromConfig(config)
	key, err := client.GetPublicKey(ctx, &kms.GetPublicKeyInput{KeyId: &id})
	if err != nil {
		kmsAnswered := awsconfig.ErrorCode(err) != ""
		if !kmsAnswered {
			return nil, problem.Temporary("check the network and the AWS credentials", wrap(err))
		}
		return nil, problem.New(keyFix, wrap(err))
	}

	public := manifests.PublicKey(key.PublicKey)
	if _, err := public.Parse(); err != nil {
		return nil, problem.New(keyFix, wrap(err))
	}
	return &kmsKey{client: client, id: key.KeyId, public: public}, nil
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
		const fix = "check that the key is enabled, and that these credentials have kms:Sign on it"
		return nil, problem.Temporary(fix, err)
	}
	return signed.Signature, nil
}
