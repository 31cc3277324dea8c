package change

// Mask says what the archive has in place of a column's values. The zero Mask is the values themselves.
type Mask string

// The masks. NULL stays NULL under the first three.
const (
	// Encrypt stores a ciphertext, which is the same for equal values only in a key column.
	Encrypt Mask = "encrypt"
	// Hash stores a keyed hash.
	Hash Mask = "hash"
	// Redact stores one placeholder for all values.
	Redact Mask = "redact"
	// Withhold leaves out a column that nobody has reviewed yet.
	Withhold Mask = "withhold"
	// Drop leaves a column out for good.
	Drop Mask = "drop"
)

// LeavesOut reports whether the archive has no such column at all.
func (m Mask) LeavesOut() bool { return m == Withhold || m == Drop }

// Distinguishes reports whether different values stay different, as those of a key must.
func (m Mask) Distinguishes() bool { return m != Redact && !m.LeavesOut() }

// Omitted is a column of the source that a rule keeps out of the archive.
type Omitted struct {
	ID   int32  `json:"id"`
	Name string `json:"name"`
	Mask Mask   `json:"mask"`
}

// Privacy records what the privacy rules do to a table, besides masking its columns.
type Privacy struct {
	Omitted []Omitted `json:"omitted,omitempty"`
	// Inherited names the columns that are hidden only because the table was made after a column elsewhere was.
	Inherited []string `json:"inherited,omitempty"`
	// Filter limits the archive to the rows that have one of the listed values, by column name.
	Filter map[string][]string `json:"filter,omitempty"`
	// Incomplete, if set, says why the rules leave too little for the changes to add up to the table's rows.
	Incomplete string `json:"incomplete,omitempty"`
	// DataKey is the key of the encrypted columns, as KMS has wrapped it.
	DataKey []byte `json:"data_key,omitempty"`
	// Tier chooses the prefix and the KMS key of the table's files.
	Tier string `json:"tier,omitempty"`
	// RetentionMillis is how long the table's past is kept, or 0 for ever.
	RetentionMillis int64 `json:"retention_ms,omitempty"`
}
