package mask

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

const (
	hashKey       = "a hash key that is long enough"
	encryptionKey = "an encryption key that is long enough"
	otherKey      = "another key that is long enough"
)

func keyFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func keyring(t *testing.T, hashKey, encryptionKey string) *Keyring {
	keys, err := NewKeyring(hashKey, keyFile(t, encryptionKey))
	require.NoError(t, err)
	return keys
}

func hmacOf(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// The expected bytes are built as docs/format.md specifies.
func TestTheStoredBytes(t *testing.T) {
	const value = "ann@example.com"
	keys := keyring(t, hashKey, encryptionKey)
	masked := func(m change.Mask) string { return string(keys.Masker().Text(m, []byte(value))) }
	subkey := func(purpose string) []byte { return hmacOf([]byte(encryptionKey), "\x00waltrail "+purpose) }

	require.Equal(t, value, masked(""))
	require.Equal(t, "[redacted]", masked(change.Redact))
	require.Equal(t, "[redacted]", masked("a mask from a later release"))
	require.Equal(t, hex.EncodeToString(hmacOf([]byte(hashKey), value)), masked(change.Hash))

	block, err := aes.NewCipher(subkey("cipher"))
	require.NoError(t, err)
	gcm, err := cipher.NewGCM(block)
	require.NoError(t, err)
	nonce := hmacOf(subkey("nonce"), value)[:12]
	stored := slices.Concat(nonce, gcm.Seal(nil, nonce, []byte(value), nil))
	require.Equal(t, base64.StdEncoding.EncodeToString(stored), masked(change.Encrypt))

	ref, err := keys.NewKeyRef(t.Context(), change.Encrypt)
	require.NoError(t, err)
	require.Equal(t, KeyRef{KeyID: hex.EncodeToString(subkey("key id")[:8])}, ref)
}

func TestMasksAreEqualExactlyForEqualValues(t *testing.T) {
	masker := keyring(t, hashKey, encryptionKey).Masker()
	random := rand.New(rand.NewPCG(1, 2))
	for _, m := range []change.Mask{change.Hash, change.Encrypt} {
		maskOf := map[string][]byte{}
		distinct := map[string]bool{}
		for range 300 {
			// Short values from three bytes repeat often, and include the empty one.
			value := make([]byte, random.IntN(5))
			for i := range value {
				value[i] = "\x00a\xff"[random.IntN(3)]
			}

			masked := masker.Text(m, value)
			if earlier, seen := maskOf[string(value)]; seen {
				require.Equal(t, earlier, masked)
			}
			maskOf[string(value)] = masked
			distinct[string(masked)] = true

			if m == change.Encrypt {
				plain, err := masker.Decrypt(masked)
				require.NoError(t, err)
				require.Equal(t, value, plain)
			}
		}
		require.Len(t, distinct, len(maskOf))
	}
}

func TestDecryptRefusesWhatThisKeyDidNotEncrypt(t *testing.T) {
	masker := keyring(t, hashKey, encryptionKey).Masker()
	foreign := keyring(t, hashKey, otherKey).Masker().Text(change.Encrypt, []byte("abc"))
	truncated := masker.Text(change.Encrypt, []byte("abc"))[:40]
	for _, text := range [][]byte{foreign, truncated, []byte("not base64!"), []byte("AAAA"), nil} {
		_, err := masker.Decrypt(text)
		require.ErrorContains(t, err, "not encrypted with this key")
	}
}

func TestRowAndReveal(t *testing.T) {
	masker := keyring(t, hashKey, encryptionKey).Masker()
	table := &change.Table{Columns: []change.Column{
		{Name: "id"},
		{Name: "name", Mask: change.Redact},
		{Name: "phone", Mask: change.Encrypt},
		{Name: "null", Mask: change.Encrypt},
		{Name: "absent", Mask: change.Hash},
	}}
	text := func(s string) change.Value { return change.Text([]byte(s)) }
	row := change.Row{text("7"), text("Ann"), text("555"), {Presence: change.Null}, {}}

	masker.Row(table, row)
	require.NotEqual(t, text("555"), row[2])
	require.NoError(t, masker.Reveal(table, row))
	require.Equal(t, change.Row{text("7"), text("[redacted]"), text("555"), {Presence: change.Null}, {}}, row)

	require.ErrorContains(t, masker.Reveal(table, row), "column phone")
}

func TestBadKeysAreRefusedAndNotQuoted(t *testing.T) {
	for _, test := range []struct{ hashKey, encryption, want string }{
		{"secret", "", "mask key is shorter than 16 bytes"},
		{"secret                ", "", "mask key is shorter than 16 bytes"},
		{"", keyFile(t, "secret"), "--encryption-key is shorter than 16 bytes"},
		{"", "a-secret-key-in-place-of-a-file", "read the encryption key"},
	} {
		_, err := NewKeyring(test.hashKey, test.encryption)
		require.ErrorContains(t, err, test.want)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestUnlock(t *testing.T) {
	for _, m := range []change.Mask{change.Hash, change.Encrypt} {
		ref, err := keyring(t, hashKey, encryptionKey).NewKeyRef(t.Context(), m)
		require.NoError(t, err)

		savedByAnEditor := keyring(t, hashKey+"\n", "\uFEFF"+encryptionKey+"\r\n")
		require.NoError(t, savedByAnEditor.Unlock(t.Context(), m, ref))
		require.ErrorContains(t, keyring(t, otherKey, otherKey).Unlock(t.Context(), m, ref), "is not the one")

		var none Keyring
		require.ErrorContains(t, none.Unlock(t.Context(), m, ref), "there is no key")
		_, err = none.NewKeyRef(t.Context(), m)
		require.ErrorContains(t, err, "needs a key")
	}
}

func TestUnlockTableChecksOnlyTheMasksAskedFor(t *testing.T) {
	keys, err := NewKeyring(hashKey, "")
	require.NoError(t, err)
	ref, err := keys.NewKeyRef(t.Context(), change.Hash)
	require.NoError(t, err)
	table := &change.Table{Columns: []change.Column{
		{Name: "email", Mask: change.Hash, KeyID: ref.KeyID},
		{Name: "name", Mask: change.Redact},
		{Name: "phone", Mask: change.Encrypt, KeyID: "0123456789abcdef"},
	}}

	require.NoError(t, keys.UnlockTable(t.Context(), table, change.Hash, change.Redact))
	require.ErrorContains(t, keys.UnlockTable(t.Context(), table, change.Encrypt), "column phone")
}
