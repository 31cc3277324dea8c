package mask

// An encrypted column outside the key is salted: its nonce depends on the row too, so rows that share a value do not
// share a ciphertext. The nonce is still not random. One row keeps its ciphertext for as long as it keeps the value, so
// an update shows which columns it changed, and a row with no key can be found by all its values.

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

const (
	// A salted value is padded to a multiple of paddingBlock, since its length would tell a few values apart as well.
	// The padding is paddingMark and then zeros.
	paddingBlock = 32
	paddingMark  = 0x80
)

// paddedLabel is the additional data of a padded value, by which Decrypt tells it from one that is not.
var paddedLabel = []byte("padded")

// SaltColumns sets Salted in a table schema's encrypted columns, except those of its keys.
func SaltColumns(table *change.Table) {
	for i := range table.Columns {
		column := &table.Columns[i]
		inKey := slices.Contains(table.Key, column.ID) || slices.Contains(table.PrimaryKey, column.ID)
		column.Salted = column.Mask == change.Encrypt && !inKey
	}
}

func isSalted(column change.Column) bool { return column.Salted }

// isFoundByValues reports whether changes find their rows by all their values.
func isFoundByValues(table *change.Table) bool {
	return table.Apply == change.Multiset && !table.InsertOnly
}

// saltPositions returns the positions of the columns that tell a table's rows apart, in the order of their ids.
// There are none if no change ever needs to find a row.
func saltPositions(table *change.Table) []int {
	ids := slices.Clone(table.Key)
	if len(ids) == 0 {
		ids = slices.Clone(table.PrimaryKey)
	}
	if len(ids) == 0 && isFoundByValues(table) {
		for _, column := range table.Columns {
			if !column.Unsent {
				ids = append(ids, column.ID)
			}
		}
	}

	slices.Sort(ids)
	var positions []int
	for _, id := range ids {
		positions = append(positions, table.ColumnIndex(id))
	}
	return positions
}

// saltOf returns the salt of a row of plain values. It is random if the row cannot be told from others.
// NULLs add nothing to it, so that a row keeps its salt when the table gets another column.
func (m *Masker) saltOf(table *change.Table, row change.Row) []byte {
	if m.saltTable != table {
		m.saltTable = table
		m.saltPositions = saltPositions(table)
	}
	isAbsent := func(position int) bool { return row[position].Presence == change.Absent }
	if len(m.saltPositions) == 0 || slices.ContainsFunc(m.saltPositions, isAbsent) {
		return []byte(rand.Text())
	}

	m.saltMAC.Reset()
	m.writeNumber(table.RootTable().ID)
	for _, position := range m.saltPositions {
		if value := row[position]; value.Presence == change.Present {
			m.writeNumber(int64(table.Columns[position].ID))
			m.writeNumber(int64(len(value.Text)))
			m.saltMAC.Write(value.Text)
		}
	}
	return m.saltMAC.Sum(nil)
}

func (m *Masker) writeNumber(n int64) {
	m.buffer = binary.BigEndian.AppendUint64(m.buffer[:0], uint64(n))
	m.saltMAC.Write(m.buffer)
}

// encryptSalted returns the ciphertext of one value in the row with this salt.
func (m *Masker) encryptSalted(salt []byte, columnID int32, text []byte) []byte {
	m.rowNonceMAC.Reset()
	m.rowNonceMAC.Write(salt)
	m.buffer = binary.BigEndian.AppendUint32(m.buffer[:0], uint32(columnID))
	m.rowNonceMAC.Write(m.buffer)
	m.rowNonceMAC.Write(text)
	nonce := m.rowNonceMAC.Sum(nil)[:m.aead.NonceSize()]

	padded := make([]byte, (len(text)/paddingBlock+1)*paddingBlock)
	copy(padded, text)
	padded[len(text)] = paddingMark
	return base64.StdEncoding.AppendEncode(nil, m.aead.Seal(slices.Clone(nonce), nonce, padded, paddedLabel))
}

// openSalted reverses encryptSalted. It reports false for any other ciphertext.
func (m *Masker) openSalted(nonce, ciphertext []byte) ([]byte, bool) {
	if (len(ciphertext)-m.aead.Overhead())%paddingBlock != 0 {
		return nil, false
	}
	padded, err := m.aead.Open(nil, nonce, ciphertext, paddedLabel)
	if err != nil {
		return nil, false
	}
	for end, last := range slices.Backward(padded) {
		if last == paddingMark {
			return padded[:end], true
		}
	}
	return nil, false
}

// BreaksKeys reports whether changes under a table schema would not find the rows that were archived under the one
// before, because a column that they go by has other ciphertexts now. It disregards columns whose mask has changed.
func BreaksKeys(old, table *change.Table) bool {
	for _, column := range table.Columns {
		findsRows := isFoundByValues(table) || slices.Contains(table.Key, column.ID)
		if column.Mask != change.Encrypt || !findsRows {
			continue
		}
		position := old.ColumnIndex(column.ID)
		if position < 0 {
			// The older rows all have the one ciphertext of the fill.
			if column.Salted && column.Fill != nil {
				return true
			}
			continue
		}

		before := old.Columns[position]
		resalted := before.Salted != column.Salted || column.Salted && !keepsSalts(old, table)
		if before.Mask == change.Encrypt && resalted {
			return true
		}
	}
	return false
}

// keepsSalts reports whether each row has the same salt under two table schemas, of which the second finds rows by
// their values. In a keyed table, a TOAST value keeps its ciphertext when the row's key changes, so it has any salt.
func keepsSalts(old, table *change.Table) bool {
	sameRoot := old.RootTable().ID == table.RootTable().ID
	if !isFoundByValues(old) || !sameRoot || !slices.Equal(old.PrimaryKey, table.PrimaryKey) {
		return false
	}
	if len(table.PrimaryKey) > 0 {
		return true
	}
	isLost := func(c change.Column) bool { return table.ColumnIndex(c.ID) < 0 }
	isFilledIn := func(c change.Column) bool { return old.ColumnIndex(c.ID) < 0 && c.Fill != nil }
	return !slices.ContainsFunc(old.Columns, isLost) && !slices.ContainsFunc(table.Columns, isFilledIn)
}
