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

var (
	redacted    = []byte("[redacted]")
	errWrongKey = errors.New("a value was not encrypted with this key")
)

// Masker masks and decrypts values. It is not safe for concurrent use.
//
// Equal values get equal masks, so that keys and joins still work, except in a salted column. For that reason an
// encrypted value's nonce is not random, but an HMAC of the value.
type Masker struct {
	hashMAC     hash.Hash
	nonceMAC    hash.Hash
	saltMAC     hash.Hash
	rowNonceMAC hash.Hash
	aead        cipher.AEAD
	// saltPositions are those of the table schema saltTable.
	saltTable     *change.Table
	saltPositions []int
	// buffer is reused for the input and the result of an HMAC.
	buffer []byte
}

// sum returns the HMAC of text, which is valid until the next call.
func (m *Masker) sum(mac hash.Hash, text []byte) []byte {
	mac.Reset()
	mac.Write(text)
	m.buffer = mac.Sum(m.buffer[:0])
	return m.buffer
}

// Text returns what the archive has in place of a value, unless its column is salted. An unknown mask redacts.
// Do not modify the result.
func (m *Masker) Text(mask change.Mask, text []byte) []byte {
	switch mask {
	case "":
		return text
	case change.Hash:
		return hex.AppendEncode(nil, m.sum(m.hashMAC, text))
	case change.Encrypt:
		nonce := m.sum(m.nonceMAC, text)[:m.aead.NonceSize()]
		nonceAndCiphertext := m.aead.Seal(slices.Clone(nonce), nonce, text, nil)
		return base64.StdEncoding.AppendEncode(nil, nonceAndCiphertext)
	}
	return redacted
}

// Row masks a row of the source's plain values in place. NULLs and absent values stay as they are.
func (m *Masker) Row(table *change.Table, row change.Row) {
	var salt []byte
	if len(row) > 0 && slices.ContainsFunc(table.Columns, isSalted) {
		salt = m.saltOf(table, row)
	}
	for i := range row {
		switch column := &table.Columns[i]; {
		case row[i].Presence != change.Present:
		case column.Salted:
			row[i].Text = m.encryptSalted(salt, column.ID, row[i].Text)
		default:
			row[i].Text = m.Text(column.Mask, row[i].Text)
		}
	}
}

// Change masks both rows of a change in place.
func (m *Masker) Change(table *change.Table, c *change.Change) {
	if len(c.Before) > 0 && len(c.After) > 0 && slices.ContainsFunc(table.Columns, isSalted) {
		fillUnchanged(table, c)
	}
	m.Row(table, c.Before)
	m.Row(table, c.After)
}

// fillUnchanged gives an update's new row the TOAST values from its old row that the salt is made of. Where rows are
// found by their values that is all of them, since each ciphertext must be that of the new salt.
func fillUnchanged(table *change.Table, c *change.Change) {
	for i := range c.After {
		needed := isFoundByValues(table) || slices.Contains(table.Key, table.Columns[i].ID)
		if needed && c.After[i].Presence == change.Absent {
			c.After[i] = c.Before[i]
		}
	}
}

// Decrypt returns the value of an encrypted column, salted or not.
func (m *Masker) Decrypt(text []byte) ([]byte, error) {
	decoded, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil, errWrongKey
	}
	nonceSize := m.aead.NonceSize()
	if len(decoded) < nonceSize {
		return nil, errWrongKey
	}

	if plain, salted := m.openSalted(decoded[:nonceSize], decoded[nonceSize:]); salted {
		return plain, nil
	}
	// Appending to an empty slice keeps an empty value from coming back as nil.
	plain, err := m.aead.Open([]byte{}, decoded[:nonceSize], decoded[nonceSize:], nil)
	if err != nil {
		return nil, errWrongKey
	}
	return plain, nil
}

// Reveal decrypts the encrypted columns of a row in place.
func (m *Masker) Reveal(table *change.Table, row change.Row) error {
	for i := range row {
		column := &table.Columns[i]
		if column.Mask != change.Encrypt || row[i].Presence != change.Present {
			continue
		}
		var err error
		if row[i].Text, err = m.Decrypt(row[i].Text); err != nil {
			return fmt.Errorf("column %s of %s: %w", column.Name, table.Name, err)
		}
	}
	return nil
}

// HasMasks reports whether any of a table's columns has a mask.
func HasMasks(table *change.Table) bool {
	return slices.ContainsFunc(table.Columns, func(c change.Column) bool { return c.Mask != "" })
}
