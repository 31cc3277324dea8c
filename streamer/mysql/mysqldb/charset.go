package mysqldb

// The binlog has text in each column's own character set, and the archive needs UTF-8. Only the server's own conversion
// tables are sure to agree with the server, so a Charset learns them from it, 256 characters at a time and only when
// they are needed. It keeps them in a trie with one level for each byte of a character.

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// rawPrefix starts the text of a value that does not convert to Unicode and back. Its bytes follow in hex.
const rawPrefix = "\uFFFDhex:"

// Charset converts text in one character set to UTF-8, just as its server would. It is safe for concurrent use.
// A nil Charset converts nothing.
type Charset struct {
	Name string
	// Width is the most bytes in a character.
	Width  int
	server *Server
	root   atomic.Pointer[page]
}

// page is a node of the trie, for one prefix of a character's bytes. Both arrays are indexed by the next byte.
type page struct {
	// characters has the UTF-8 of the character that the byte completes, or "".
	characters [256]string
	// next has the page of the longer prefix, once that has been fetched.
	next [256]atomic.Pointer[page]
}

type collation struct {
	name    string
	charset *Charset
}

// loadCollations reads the server's collations and their character sets. The binlog names them only by id.
func (s *Server) loadCollations(c *conn) error {
	const join = " JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME) WHERE ID IS NOT NULL"
	// MariaDB from 10.10 on has collations whose id only the first view shows. Other servers lack its columns.
	rows, err := c.query("SELECT ID, FULL_COLLATION_NAME, CHARACTER_SET_NAME, MAXLEN" +
		" FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY" + join)
	if Code(err) == mysql.ER_BAD_FIELD_ERROR {
		rows, err = c.query("SELECT ID, COLLATION_NAME, CHARACTER_SET_NAME, MAXLEN" +
			" FROM information_schema.COLLATIONS" + join)
	}

	s.collations = map[uint64]collation{}
	s.charsets = map[string]*Charset{}
	for _, row := range rows {
		id, _ := strconv.ParseUint(row[0], 10, 64)
		name := row[1]
		charset := row[2]
		width, _ := strconv.Atoi(row[3])
		if s.charsets[charset] == nil {
			s.charsets[charset] = &Charset{Name: charset, Width: width, server: s}
		}
		s.collations[id] = collation{name: name, charset: s.charsets[charset]}
	}
	return err
}

// Collation returns a collation's name and character set, which is nil for an id that the server does not list.
func (s *Server) Collation(id uint64) (name string, charset *Charset) {
	return s.collations[id].name, s.collations[id].charset
}

// plain reports whether the bytes need no conversion.
func (c *Charset) plain() bool {
	return c == nil || c.Name == "binary" || strings.HasPrefix(c.Name, "utf8")
}

// Append appends a value as UTF-8. If any part of it would not convert back, the whole value is written as rawPrefix
// and hex. So is one whose text happens to start with rawPrefix, which keeps the spelling unambiguous.
func (c *Charset) Append(ctx context.Context, text []byte, value string) ([]byte, error) {
	if c.plain() {
		return append(text, value...), nil
	}

	start := len(text)
	converted := 0 // how many bytes of value have been converted
	node := &c.root
	for i := 0; i < len(value) && i-converted < c.Width; i++ {
		p := node.Load()
		if p == nil {
			var err error
			if p, err = c.fetchPage(ctx, value[converted:i]); err != nil {
				return nil, err
			}
			node.Store(p)
		}
		node = &p.next[value[i]]
		if character := p.characters[value[i]]; character != "" {
			text = append(text, character...)
			converted = i + 1
			node = &c.root
		}
	}

	if converted < len(value) || IsRaw(text[start:]) {
		text = append(text[:start], rawPrefix...)
		return hex.AppendEncode(text, []byte(value)), nil
	}
	return text, nil
}

// pageQuery takes a prefix and a character set. It returns each byte that completes the prefix to one character which
// converts to Unicode and back, and that character.
const pageQuery = `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 15),
b AS (SELECT high.i * 16 + low.i AS i, CONCAT(x'%x', CHAR(high.i * 16 + low.i)) AS b FROM n high, n low),
u AS (SELECT i, b, CONVERT(CONVERT(b USING %[2]s) USING utf8mb4) AS u FROM b)
SELECT i, u FROM u WHERE CHAR_LENGTH(u) = 1 AND HEX(CONVERT(u USING %[2]s)) = HEX(b)`

func (c *Charset) fetchPage(ctx context.Context, prefix string) (*page, error) {
	rows, err := c.server.Query(ctx, fmt.Sprintf(pageQuery, prefix, c.Name))
	if err != nil {
		return nil, err
	}
	p := new(page)
	for _, row := range rows {
		lastByte, _ := strconv.ParseUint(row[0], 10, 8)
		if character := row[1]; utf8.ValidString(character) {
			p.characters[lastByte] = character
		}
	}
	return p, nil
}

// IsRaw reports whether Append could not convert a value.
func IsRaw(text []byte) bool { return bytes.HasPrefix(text, []byte(rawPrefix)) }
