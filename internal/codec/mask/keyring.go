// Package mask replaces values with hashes and ciphertext, and reverses the second.
package mask

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

// minKey is in bytes. With a shorter key, hashes of guessable values can be reversed by trying keys.
const minKey = 16

const makeKey = "make one with `openssl rand -hex 32`"

// Keyring holds the keys that the user has given. The zero value has none.
type Keyring struct {
	hash []byte
	// kmsKey is set if the cipher's key is a data key of it.
	kmsKey string

	lock   sync.Mutex
	cipher []byte
}

// NewKeyring takes the text of the hash key, and the file or kms:KEY to encrypt with. Either may be empty.
func NewKeyring(hashKey, encryption string) (k *Keyring, err error) {
	k = &Keyring{hash: bytes.TrimSpace([]byte(hashKey))}
	if hashKey != "" && len(k.hash) < minKey {
		return nil, problem.Newf(makeKey, "the mask key is shorter than %d bytes", minKey)
	}
	if id, inKMS := awsconfig.KMSKey(encryption); inKMS || encryption == "" {
		k.kmsKey = id
		return k, nil
	}
	if k.cipher, err = os.ReadFile(encryption); err != nil {
		// The name is left out, in case it is the key itself.
		return nil, problem.Newf(
			"give --encryption-key a file or kms:KEY",
			"read the encryption key: %w",
			errors.Unwrap(err),
		)
	}
	if k.cipher = bytes.TrimSpace(bytes.TrimPrefix(k.cipher, []byte("\uFEFF"))); len(k.cipher) < minKey {
		return nil, problem.Newf(makeKey, "the key in --encryption-key is shorter than %d bytes", minKey)
	}
	return k, nil
}

// Has reports whether the user has given a key for a mask, or it needs none.
func (k *Keyring) Has(m change.Mask) bool {
	k.lock.Lock()
	defer k.lock.Unlock()
	return m == change.Hash && len(k.hash) > 0 || m == change.Encrypt && (k.cipher != nil || k.kmsKey != "") ||
		m != change.Hash && m != change.Encrypt
}

var keyFixes = map[change.Mask]string{
	change.Hash:    "give the archive's mask key in WALTRAIL_MASK_KEY or --mask-key-secret",
	change.Encrypt: "give the archive's key with --encryption-key",
}

// Lock names one of an archive's keys, and gives nothing away.
type Lock struct {
	KeyID string `json:"key_id"`
	// DataKey is wrapped by KMS.
	DataKey []byte `json:"data_key,omitempty"`
}

// NewLock returns the lock for an archive's first use of a mask.
func (k *Keyring) NewLock(ctx context.Context, m change.Mask) (lock Lock, err error) {
	if !k.Has(m) {
		return lock, problem.Newf(keyFixes[m]+"; "+makeKey, "the rule %s needs a key", m)
	}
	key := k.hash
	if m == change.Encrypt && k.kmsKey != "" {
		err = k.askKMS(ctx, "kms:GenerateDataKey", func(client *kms.Client) error {
			made, err := client.GenerateDataKey(
				ctx,
				&kms.GenerateDataKeyInput{KeyId: &k.kmsKey, KeySpec: types.DataKeySpecAes256},
			)
			if err == nil {
				key = made.Plaintext
				lock.DataKey = made.CiphertextBlob
			}
			return err
		})
	} else if m == change.Encrypt {
		key = k.cipher
	}
	lock.KeyID = keyID(key)
	return lock, err
}

// Unlock fails unless the keyring has the key of a lock.
func (k *Keyring) Unlock(ctx context.Context, m change.Mask, lock Lock) error {
	if !k.Has(m) {
		return problem.Newf(keyFixes[m], "a column has the rule %s, and there is no key for it", m)
	}
	k.lock.Lock()
	defer k.lock.Unlock()
	key := k.hash
	if m == change.Encrypt {
		if k.kmsKey != "" && lock.DataKey != nil && keyID(k.cipher) != lock.KeyID {
			err := k.askKMS(ctx, "kms:Decrypt", func(client *kms.Client) error {
				opened, err := client.Decrypt(ctx, &kms.DecryptInput{KeyId: &k.kmsKey, CiphertextBlob: lock.DataKey})
				if err == nil {
					k.cipher = opened.Plaintext
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		key = k.cipher
	}
	if keyID(key) != lock.KeyID {
		return problem.Newf(keyFixes[m], "the key for the rule %s is not the one that the archive was written with", m)
	}
	return nil
}

func (k *Keyring) askKMS(ctx context.Context, right string, ask func(*kms.Client) error) error {
	config, err := awsconfig.LoadFor(ctx, k.kmsKey)
	if err != nil {
		return err
	}
	if err := ask(kms.NewFromConfig(config)); err != nil {
		return problem.Temporary(
			"check --encryption-key, and that these credentials have "+right+" on it",
			fmt.Errorf("use the encryption key: %w", err),
		)
	}
	return nil
}

// derive gives each purpose a key of its own. No row holds a NUL, so no hash in the archive is one of these.
func derive(key []byte, purpose string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("\x00waltrail " + purpose))
	return mac.Sum(nil)
}

func keyID(key []byte) string { return hex.EncodeToString(derive(key, "key id")[:8]) }

// Masker returns one with the keys that are unlocked.
func (k *Keyring) Masker() *Masker {
	k.lock.Lock()
	defer k.lock.Unlock()
	// Neither can fail with a key of 32 bytes.
	block, _ := aes.NewCipher(derive(k.cipher, "cipher"))
	aead, _ := cipher.NewGCM(block)
	return &Masker{
		hash:  hmac.New(sha256.New, k.hash),
		nonce: hmac.New(sha256.New, derive(k.cipher, "nonce")),
		aead:  aead,
	}
}

// UnlockColumn is Unlock for the mask of an archived column.
func (k *Keyring) UnlockColumn(ctx context.Context, table *change.Table, column change.Column) error {
	if column.KeyID == "" {
		return nil
	}
	if err := k.Unlock(ctx, column.Mask, Lock{column.KeyID, table.DataKey}); err != nil {
		return fmt.Errorf("column %s of %s: %w", column.Name, table.Shown().Name, err)
	}
	return nil
}

// UnlockTable is UnlockColumn for each column that has one of these masks.
func (k *Keyring) UnlockTable(ctx context.Context, table *change.Table, masks ...change.Mask) error {
	for _, column := range table.Columns {
		if slices.Contains(masks, column.Mask) {
			if err := k.UnlockColumn(ctx, table, column); err != nil {
				return err
			}
		}
	}
	return nil
}
