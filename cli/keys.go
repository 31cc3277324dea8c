package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/connect/secrets"
)

// KeyFlags are the flags that give the keys of hashed and encrypted columns.
type KeyFlags struct {
	maskKey       string
	maskSecret    string
	encryptionKey string
}

// Add defines the flags.
func (f *KeyFlags) Add(flags *pflag.FlagSet) {
	flags.StringVar(&f.maskKey, "mask-key", "",
		"the `key` of hashed columns; give it as WALTRAIL_MASK_KEY, which other users cannot see")
	flags.StringVar(&f.maskSecret, "mask-key-secret", "",
		"the name or `ARN` of the secret in Secrets Manager that has that key")
	flags.StringVar(&f.encryptionKey, "encryption-key", "", "the key of encrypted columns: a file, or kms:`KEY`")
}

// Open returns a keyring with the keys that the flags give, which may be none.
func (f KeyFlags) Open(ctx context.Context) (_ *mask.Keyring, err error) {
	if f.maskKey != "" && f.maskSecret != "" {
		return nil, Usagef("choose one", "--mask-key and --mask-key-secret are both given")
	}
	if f.maskSecret != "" {
		if f.maskKey, err = secrets.Read(ctx, f.maskSecret, "--mask-key-secret"); err != nil {
			return nil, err
		}
	}
	keys, err := mask.NewKeyring(f.maskKey, f.encryptionKey)
	if err != nil {
		return nil, Usage(err)
	}
	return keys, nil
}
