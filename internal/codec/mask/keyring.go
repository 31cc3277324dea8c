// Package mask replaces values with hashes, ciphertext or a placeholder, and decrypts the ciphertext. The streamer uses
// it to apply column rules; commands use it to search masked columns and to show encrypted ones.
//
// A Keyring has the user's keys, and checks them against those that the archive was written with. It makes a Masker
// for each goroutine that masks values. docs/format.md specifies the stored bytes.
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

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

// minKeyBytes is the shortest key allowed. With a shorter one, a known value and its hash would give the key away.
const minKeyBytes = 16

const makeKeyFix = "make one with `openssl rand -hex 32`"

// giveKeyFixes tells the user how to supply each mask's key.
var giveKeyFixes = map[change.Mask]string{
	change.Hash:    "give the archive's mask key in WALTRAIL_MASK_KEY or --mask-key-secret",
	change.Encrypt: "give the archive's key with --encryption-key",
}

// Keyring has the keys that the user has given. The zero value has none.
type Keyring struct {
	hashKey []byte
	// kmsKey names the KMS key that wraps encryptionKey. It is empty if that comes from a file.
	kmsKey string

	// mu guards encryptionKey, which with KMS is nil until Unlock has unwrapped it.
	mu            sync.Mutex
	encryptionKey []byte
}

// KeyRef identifies one of an archive's keys without revealing it, so it can be stored in the archive.
type KeyRef struct {
	KeyID string `json:"key_id"`
	// DataKey is the encryption key as KMS has wrapped it, if KMS is used.
	DataKey []byte `json:"data_key,omitempty"`
}

// NewKeyring takes the text of the hash key, and the file or kms:KEY to encrypt with. Either may be empty.
func NewKeyring(hashKey, encryption string) (*Keyring, error) {
	k := &Keyring{hashKey: bytes.TrimSpace([]byte(hashKey))}
	if hashKey != "" && len(k.hashKey) < minKeyBytes {
		return nil, problem.Newf(makeKeyFix, "the mask key is shorter than %d bytes", minKeyBytes)
	}

	if encryption == "" {
		return k, nil
	}
	if id, inKMS := awsconfig.KMSKey(encryption); inKMS {
		k.kmsKey = id
		return k, nil
	}
	key, err := readKeyFile(encryption)
	if err != nil {
		return nil, err
	}
	k.encryptionKey = key
	return k, nil
}

// readKeyFile returns a file's content, without the byte order mark and white space that an editor may have added.
func readKeyFile(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		// Unwrapping removes the path from the message, in case the user gave the key itself instead.
		cause := errors.Unwrap(err)
		return nil, problem.Newf("give --encryption-key a file or kms:KEY", "read the encryption key: %w", cause)
	}

	key := bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF")))
	if len(key) < minKeyBytes {
		return nil, problem.Newf(makeKeyFix, "the key in --encryption-key is shorter than %d bytes", minKeyBytes)
	}
	return key, nil
}

// Has reports whether the user has given a key for a mask. It is true for a mask that needs none.
func (k *Keyring) Has(m change.Mask) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch m {
	case change.Hash:
		return len(k.hashKey) > 0
	case change.Encrypt:
		return k.encryptionKey != nil || k.kmsKey != ""
	}
	return true
}

// NewKeyRef returns the reference to store at an archive's first use of a mask. With KMS it generates a data key, which
// the keyring can use only after Unlock.
func (k *Keyring) NewKeyRef(ctx context.Context, m change.Mask) (KeyRef, error) {
	switch {
	case !k.Has(m):
		return KeyRef{}, problem.Newf(giveKeyFixes[m]+"; "+makeKeyFix, "the rule %s needs a key", m)
	case m != change.Encrypt:
		return KeyRef{KeyID: keyID(k.hashKey)}, nil
	case k.kmsKey == "":
		return KeyRef{KeyID: keyID(k.encryptionKey)}, nil
	}
	return generateDataKey(ctx, k.kmsKey)
}

// Unlock fails unless the keyring has the key that ref identifies. If KMS wraps that key, Unlock unwraps it.
func (k *Keyring) Unlock(ctx context.Context, m change.Mask, ref KeyRef) error {
	if !k.Has(m) {
		return problem.Newf(giveKeyFixes[m], "a column has the rule %s, and there is no key for it", m)
	}
	k.mu.Lock()
	defer k.mu.Unlock()

	key := k.hashKey
	if m == change.Encrypt {
		needsUnwrapping := k.kmsKey != "" && ref.DataKey != nil && keyID(k.encryptionKey) != ref.KeyID
		if needsUnwrapping {
			unwrapped, err := unwrapDataKey(ctx, k.kmsKey, ref.DataKey)
			if err != nil {
				return err
			}
			k.encryptionKey = unwrapped
		}
		key = k.encryptionKey
	}

	if keyID(key) != ref.KeyID {
		const cause = "the key for the rule %s is not the one that the archive was written with"
		return problem.Newf(giveKeyFixes[m], cause, m)
	}
	return nil
}

// UnlockColumn is Unlock for the key of an archived column, if it has one.
func (k *Keyring) UnlockColumn(ctx context.Context, table *change.Table, column change.Column) error {
	if column.KeyID == "" {
		return nil
	}
	if err := k.Unlock(ctx, column.Mask, KeyRef{KeyID: column.KeyID, DataKey: table.DataKey}); err != nil {
		return fmt.Errorf("column %s of %s: %w", column.Name, table.RootTable().Name, err)
	}
	return nil
}

// UnlockTable is UnlockColumn for each column that has one of these masks.
func (k *Keyring) UnlockTable(ctx context.Context, table *change.Table, masks ...change.Mask) error {
	for _, column := range table.Columns {
		if !slices.Contains(masks, column.Mask) {
			continue
		}
		if err := k.UnlockColumn(ctx, table, column); err != nil {
			return err
		}
	}
	return nil
}

// Masker returns a new Masker with the keyring's present keys. Unlock those that it will need first.
func (k *Keyring) Masker() *Masker {
	k.mu.Lock()
	defer k.mu.Unlock()

	// Neither call can fail, since a derived key has 32 bytes.
	block, _ := aes.NewCipher(derive(k.encryptionKey, "cipher"))
	aead, _ := cipher.NewGCM(block)
	return &Masker{
		hashMAC:     hmac.New(sha256.New, k.hashKey),
		nonceMAC:    hmac.New(sha256.New, derive(k.encryptionKey, "nonce")),
		saltMAC:     hmac.New(sha256.New, derive(k.encryptionKey, "salt")),
		rowNonceMAC: hmac.New(sha256.New, derive(k.encryptionKey, "row nonce")),
		aead:        aead,
	}
}

// derive returns a subkey for one purpose. The leading NUL, which PostgreSQL's text never contains, keeps the subkey
// from being the hash of some value in the archive.
func derive(key []byte, purpose string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("\x00waltrail " + purpose))
	return mac.Sum(nil)
}

func keyID(key []byte) string {
	return hex.EncodeToString(derive(key, "key id")[:8])
}
