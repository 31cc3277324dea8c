package pgconnect

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/codec/pgcharset"
)

// A server fails a whole query, or ends the stream, at a character that it cannot convert to UTF-8. So a connection to
// a database in another encoding asks for no conversion, and a translator does it here, by the server's own table.

// translatorKey is where a connection's CustomData has its translator.
const translatorKey = "waltrail.translator"

// startTranslating gives a new connection a translator, if its database's encoding needs one.
// It changes nothing on the server, and only ASCII may be sent until the settings are made.
func startTranslating(ctx context.Context, conn *pgconn.PgConn) error {
	encoding := conn.ParameterStatus("server_encoding")
	if !pgcharset.Converts(encoding) {
		return nil
	}
	charset, err := findCharset(ctx, conn, encoding)
	if err != nil || charset == nil {
		return err
	}
	conn.CustomData()[translatorKey] = insertTranslator(conn.Frontend(), charset)
	return nil
}

// Charset returns what converts a connection's text, or nil if nothing does. Queries, their parameters and their
// results are UTF-8 either way. The data of COPY is not converted: the caller must do that with the Charset.
func Charset(conn *pgconn.PgConn) *pgcharset.Charset {
	if t, found := conn.CustomData()[translatorKey].(*translator); found {
		return t.charset
	}
	return nil
}

// StopTranslating leaves all conversion on an idle connection to the caller. It is for replication, whose stream would
// only be copied once more.
func StopTranslating(conn *pgconn.PgConn) {
	if t, found := conn.CustomData()[translatorKey].(*translator); found {
		*conn.Frontend() = t.server
	}
}

// charsetKey is what a Charset may depend on.
type charsetKey struct{ encoding, version, role string }

// charsets has those that this process has learnt, since learning one takes up to a second.
var charsets = struct {
	sync.Mutex
	known map[charsetKey]*pgcharset.Charset
}{known: map[charsetKey]*pgcharset.Charset{}}

// findCharset returns the Charset of a connection's database. It returns nil if the role cannot use PL/pgSQL to learn
// it, which leaves the conversion to the server.
func findCharset(ctx context.Context, conn *pgconn.PgConn, encoding string) (*pgcharset.Charset, error) {
	key := charsetKey{
		encoding: encoding,
		version:  conn.ParameterStatus("server_version"),
		role:     conn.ParameterStatus("session_authorization"),
	}
	charsets.Lock()
	charset, found := charsets.known[key]
	charsets.Unlock()
	if found {
		return charset, nil
	}

	characters, err := readCharacters(ctx, conn, pgcharset.CodesOf(encoding))
	switch code := Code(err); {
	case err == nil:
		charset = pgcharset.New(encoding, characters)
	case code != pgerrcode.InsufficientPrivilege && code != pgerrcode.UndefinedObject:
		return nil, fmt.Errorf("learn how the server converts %s: %w", encoding, err)
	}
	charsets.Lock()
	defer charsets.Unlock()
	charsets.known[key] = charset
	return charset, nil
}

// charactersQuery takes the prefixes in hex, and the range of the last byte. For each code that converts, it returns
// the code and its UTF-8 in hex, and whether it converts back. Only PL/pgSQL can go on after a code that does not.
// The block writes nothing, and its cursor and search path end with the query.
const charactersQuery = `SELECT pg_catalog.set_config('search_path', 'pg_catalog', true);
DO $$
DECLARE
  result refcursor := 'waltrail_characters';
  code bytea;
  converted bytea;
  back bytea;
  lines text[] := '{}';
BEGIN
  FOR code IN SELECT decode(prefix || to_hex(final), 'hex')
      FROM unnest(ARRAY['%s']) prefix, generate_series(%d, %d) final LOOP
    converted := NULL;
    back := NULL;
    BEGIN
      converted := convert(code, getdatabaseencoding(), 'UTF8');
      back := convert(converted, 'UTF8', getdatabaseencoding());
    EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN NULL;
    END;
    CONTINUE WHEN converted IS NULL;
    lines := array_append(lines, concat_ws(' ', encode(code, 'hex'), encode(converted, 'hex'), back = code));
  END LOOP;
  OPEN result FOR SELECT unnest(lines);
END $$;
FETCH ALL FROM waltrail_characters`

func readCharacters(ctx context.Context, conn *pgconn.PgConn, codes pgcharset.Codes) ([]pgcharset.Character, error) {
	var prefixes []string
	for _, prefix := range codes.Prefixes {
		prefixes = append(prefixes, hex.EncodeToString(prefix))
	}
	query := fmt.Sprintf(charactersQuery, strings.Join(prefixes, "', '"), codes.Low, codes.High)
	results, err := conn.Exec(ctx, query).ReadAll()
	if err != nil {
		return nil, err
	}

	var characters []pgcharset.Character
	for _, row := range results[len(results)-1].Rows {
		var character pgcharset.Character
		line := string(row[0])
		if _, err := fmt.Sscanf(line, "%x %x", &character.Code, &character.Text); err != nil {
			return nil, err
		}
		character.ComesBack = strings.HasSuffix(line, " t")
		characters = append(characters, character)
	}
	return characters, nil
}
