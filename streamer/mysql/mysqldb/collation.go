package mysqldb

// A child's text may differ from its parent's in case, accents or trailing spaces, as far as their collation ignores
// those. The server compares weights. Under the collations here, a text's weight is that of its characters in turn, so
// those are learnt from the server, 256 at a time and only when they are needed.

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// weighableCollations has the collations whose weights can be put together, each with the characters for which that
// fails. A language's own collation is not among them, since it may weigh two letters as one.
var weighableCollations = []struct {
	names  *regexp.Regexp
	except func(rune) bool
}{
	{
		names:  regexp.MustCompile(`^latin1_|_bin$|_(general|unicode|unicode_520|0900_ai)(_nopad)?_ci$`),
		except: func(rune) bool { return false },
	},
	{
		names: regexp.MustCompile(`_uca1400(_nopad)?_ai_ci$`),
		except: func(r rune) bool {
			const middleDots = "\u00b7\u0387"
			return unicode.In(r, unicode.Mark, unicode.Logical_Order_Exception) || strings.ContainsRune(middleDots, r)
		},
	},
	{
		// These compare in several levels.
		names:  regexp.MustCompile(`_(0900|uca1400)(_nopad)?_a[is]_c[is]$`),
		except: func(r rune) bool { return r < ' ' || r > '~' },
	},
}

var errUnweighable = errors.New("it is not known what a value of its foreign key equals under its collation")

// Weigher implements capture.Cascades.
func (s *Server) Weigher(ctx context.Context, parent, child *change.Column) (capture.Weigher, error) {
	family, _, _ := Family(child.BaseType)
	hasLabels := family == "enum" || family == "set"
	switch {
	case parent.BaseType != child.BaseType, hasLabels && parent.SourceType != child.SourceType:
		return nil, errors.New("its foreign key has another type than the parent's")
	case family == "float", family == "double":
		return nil, errUnweighable
	case family != "text":
		return nil, nil
	}

	w, err := s.newWeights(ctx, child)
	if err != nil {
		return nil, err
	}
	w.mixed = !Copies(parent, child)
	if strings.HasSuffix(w.collation, "_bin") && !w.pads && !w.mixed {
		return nil, nil
	}
	return w.of, nil
}

// Copies implements capture.Cascades. InnoDB copies a char with its padding, and pads what it copies into one.
func Copies(parent, child *change.Column) bool {
	return strings.HasPrefix(parent.SourceType, "char(") == strings.HasPrefix(child.SourceType, "char(")
}

// weights has what is known of one collation. It is not safe for concurrent use.
type weights struct {
	server             *Server
	charset, collation string
	except             func(rune) bool
	// pads means that trailing spaces do not count, and mixed that a char is compared with a varchar.
	pads, mixed bool
	// pages has the characters' weights, by their code point's high bits and then its low byte.
	pages map[rune]*[256][]byte
}

func (s *Server) newWeights(ctx context.Context, column *change.Column) (*weights, error) {
	match := charsetClause.FindStringSubmatch(column.SourceType)
	if match == nil {
		return nil, errUnweighable
	}
	w := &weights{server: s, charset: match[1], collation: match[2], pages: map[rune]*[256][]byte{}}
	for _, known := range weighableCollations {
		if w.except == nil && known.names.MatchString(w.collation) {
			w.except = known.except
		}
	}
	if w.except == nil {
		return nil, fmt.Errorf("its foreign key has the collation %s", w.collation)
	}

	const padQuery = "SELECT CONVERT('a' USING %[1]s) COLLATE %[2]s = CONVERT('a ' USING %[1]s)"
	rows, err := s.Query(ctx, fmt.Sprintf(padQuery, w.charset, w.collation))
	if err != nil {
		return nil, err
	}
	w.pads = rows[0][0] == "1"
	return w, nil
}

// of returns a text's weight.
func (w *weights) of(ctx context.Context, text []byte) ([]byte, error) {
	mayBePadding := w.mixed && !w.pads && bytes.HasSuffix(text, []byte(" "))
	if IsRaw(text) || !utf8.Valid(text) || mayBePadding || bytes.ContainsFunc(text, w.except) {
		return nil, errUnweighable
	}
	space, err := w.ofCharacter(ctx, ' ')
	if err != nil {
		return nil, err
	}

	var weight []byte
	// end is where the weight ends without its padding.
	end := 0
	for _, character := range string(text) {
		next, err := w.ofCharacter(ctx, character)
		if err != nil {
			return nil, err
		}
		weight = append(weight, next...)
		isPadding := w.pads && bytes.Equal(next, space)
		if len(next) > 0 && !isPadding {
			end = len(weight)
		}
	}
	return weight[:end], nil
}

// weightQuery takes a page's first code point, a character set and a collation.
const weightQuery = `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 15),
b AS (SELECT high.i * 16 + low.i AS i FROM n high, n low)
SELECT i, HEX(WEIGHT_STRING(CONVERT(CONVERT(UNHEX(LPAD(HEX(%d + i), 8, '0')) USING utf32) USING %s) COLLATE %s)) FROM b`

func (w *weights) ofCharacter(ctx context.Context, character rune) ([]byte, error) {
	first := character &^ 0xff
	if page := w.pages[first]; page != nil {
		return page[character-first], nil
	}
	rows, err := w.server.Query(ctx, fmt.Sprintf(weightQuery, first, w.charset, w.collation))
	if err != nil {
		return nil, err
	}

	page := new([256][]byte)
	for _, row := range rows {
		low, _ := strconv.ParseUint(row[0], 10, 8)
		if page[low], err = hex.DecodeString(row[1]); err != nil {
			return nil, err
		}
	}
	w.pages[first] = page
	return page[character-first], nil
}
