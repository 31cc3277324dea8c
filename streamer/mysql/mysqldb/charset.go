package mysqldb

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// rawPrefix starts the hex of a value that its character set cannot turn into Unicode and back.
const rawPrefix = "\uFFFDhex:"

// Charset turns text into UTF-8 just as its server does, by asking it about each page of characters once.
type Charset struct {
	Name string
	// Width is the most bytes in a character.
	Width  int
	server *Server
	root   atomic.Pointer[page]
}

// page has the characters that differ only in their last byte.
type page struct {
	characters [256]string
	next       [256]atomic.Pointer[page]
}

type collation struct {
	name    string
	charset *Charset
}

func (s *Server) loadCollations(c *conn) error {
	const join = " JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME) WHERE ID IS NOT NULL"
	// Only MariaDB from 10.10 on has these columns, and has collations that the other table gives no id.
	rows, err := c.texts(
		"SELECT ID, FULL_COLLATION_NAME, CHARACTER_SET_NAME, MAXLEN FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY" + join,
	)
	if Code(err) == mysql.ER_BAD_FIELD_ERROR {
		rows, err = c.texts(
			"SELECT ID, COLLATION_NAME, CHARACTER_SET_NAME, MAXLEN FROM information_schema.COLLATIONS" + join,
		)
	}
	s.collations, s.charsets = map[uint64]collation{}, map[string]*Charset{}
	for _, row := range rows {
		id, _ := strconv.ParseUint(row[0], 10, 64)
		width, _ := strconv.Atoi(row[3])
		s.charsets[row[2]] = cmp.Or(s.charsets[row[2]], &Charset{Name: row[2], Width: width, server: s})
		s.collations[id] = collation{row[1], s.charsets[row[2]]}
	}
	return err
}

// Collation returns nil for an id that the server does not know.
func (s *Server) Collation(id uint64) (name string, charset *Charset) {
	return s.collations[id].name, s.collations[id].charset
}

// plain reports whether the bytes need no conversion.
func (c *Charset) plain() bool {
	return c == nil || c.Name == "binary" || strings.HasPrefix(c.Name, "utf8")
}

// Append adds a value's text.
func (c *Charset) Append(ctx context.Context, text []byte, value string) ([]byte, error) {
	if c.plain() {
		return append(text, value...), nil
	}
	start := len(text)
	from := 0
	at := &c.root
	for i := 0; i < len(value) && i-from < c.Width; i++ {
		p := at.Load()
		if p == nil {
			var err error
			if p, err = c.ask(ctx, value[from:i]); err != nil {
				return nil, err
			}
			at.Store(p)
		}
		at = &p.next[value[i]]
		if p.characters[value[i]] != "" {
			text = append(text, p.characters[value[i]]...)
			from = i + 1
			at = &c.root
		}
	}
	if from < len(value) || IsRaw(text[start:]) {
		return hex.AppendEncode(append(text[:start], rawPrefix...), []byte(value)), nil
	}
	return text, nil
}

func (c *Charset) ask(ctx context.Context, prefix string) (*page, error) {
	rows, err := c.server.Texts(
		ctx,
		fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 15),
b AS (SELECT high.i * 16 + low.i AS i, CONCAT(x'%x', CHAR(high.i * 16 + low.i)) AS b FROM n high, n low),
u AS (SELECT i, b, CONVERT(CONVERT(b USING %[2]s) USING utf8mb4) AS u FROM b)
SELECT i, u FROM u WHERE CHAR_LENGTH(u) = 1 AND HEX(CONVERT(u USING %[2]s)) = HEX(b)`, prefix, c.Name),
	)
	p := new(page)
	for _, row := range rows {
		if i, _ := strconv.ParseUint(row[0], 10, 8); utf8.ValidString(row[1]) {
			p.characters[i] = row[1]
		}
	}
	return p, err
}

// IsRaw reports whether Append could not convert a value.
func IsRaw(text []byte) bool { return bytes.HasPrefix(text, []byte(rawPrefix)) }
