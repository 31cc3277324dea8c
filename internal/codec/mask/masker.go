package mask

import (
	"crypto/cipher"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

var redacted = []byte("[redacted]")

// Masker serves one goroutine. Equal values get equal masks, so that keys, joins and diff still work.
type Masker struct {
	hash, nonce hash.Hash
	aead        cipher.AEAD
	sum         []byte
}

func (m *Masker) sign(mac hash.Hash, text []byte) []byte {
	mac.Reset()
	mac.Write(text)
	m.sum = mac.Sum(m.sum[:0])
	return m.sum
}

// Text returns a value under a mask.
func (m *Masker) Text(mask change.Mask, text []byte) []byte {
	switch mask {
	case "":
		return text
	case change.Hash:
		return hex.AppendEncode(nil, m.sign(m.hash, text))
	case change.Encrypt:
		nonce := m.sign(m.nonce, text)[:m.aead.NonceSize()]
		return base64.StdEncoding.AppendEncode(nil, m.aead.Seal(slices.Clone(nonce), nonce, text, nil))
	}
	return redacted
}

// Row masks a row of the source's values in place.
func (m *Masker) Row(table *change.Table, row change.Row) {
	for i := range row {
		if mask := table.Columns[i].Mask; mask != "" && row[i].Presence == change.Present {
			row[i].Text = m.Text(mask, row[i].Text)
		}
	}
}

// Decrypt reverses Text for change.Encrypt.
func (m *Masker) Decrypt(text []byte) ([]byte, error) {
	sealed, err := base64.StdEncoding.AppendDecode(nil, text)
	if size := m.aead.NonceSize(); err == nil && len(sealed) >= size {
		if plain, err := m.aead.Open([]byte{}, sealed[:size], sealed[size:], nil); err == nil {
			return plain, nil
		}
	}
	return nil, errors.New("a value was not encrypted with this key")
}

// Reveal decrypts a row in place.
func (m *Masker) Reveal(table *change.Table, row change.Row) (err error) {
	for i := range row {
		if table.Columns[i].Mask == change.Encrypt && row[i].Presence == change.Present {
			if row[i].Text, err = m.Decrypt(row[i].Text); err != nil {
				return fmt.Errorf("column %s of %s: %w", table.Columns[i].Name, table.Name, err)
			}
		}
	}
	return nil
}

// Masks reports whether any of a table's columns has a mask.
func Masks(table *change.Table) bool {
	return slices.ContainsFunc(table.Columns, func(c change.Column) bool { return c.Mask != "" })
}
