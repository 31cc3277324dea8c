//go:build integration

package pgconnect_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/testenv"
)

func connectTo(t *testing.T, db testenv.Database) *pgx.Conn {
	t.Helper()
	config, err := pgconnect.Parse(db.URL(), "--source")
	require.NoError(t, err)
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestTranslatedConnections(t *testing.T) {
	server := testenv.StartPostgres(t)
	inEncoding := func(name string) testenv.Database { return server.NewDatabase(t, "LOCALE 'C' ENCODING "+name) }

	t.Run("all text is what the server would give", func(t *testing.T) {
		// This finds the encoding's characters from the other side, by trying Unicode's.
		const everyCharacter = `
CREATE TABLE known (letter text);
DO $$ DECLARE letter text; BEGIN FOR point IN 128..65535 LOOP
  BEGIN
    letter := unistr('\' || lpad(to_hex(point), 4, '0'));
    PERFORM convert_to(letter, 'UTF8');
  EXCEPTION WHEN OTHERS THEN CONTINUE;
  END;
  INSERT INTO known VALUES (letter);
END LOOP; END $$;`
		const all = "SELECT string_agg(letter, '' ORDER BY ctid) FROM public.known"
		for _, encoding := range []string{"WIN1252", "EUC_JP", "EUC_JIS_2004", "EUC_KR", "EUC_TW"} {
			db := inEncoding(encoding)
			db.SQL(t, everyCharacter)
			conn := connectTo(t, db)
			var text string
			var wanted []byte
			require.NoError(t, conn.QueryRow(t.Context(), all).Scan(&text))
			require.NoError(t, conn.QueryRow(t.Context(), "SELECT convert_to(("+all+"), 'UTF8')").Scan(&wanted))
			require.True(t, text == string(wanted) && len(text) > 200, encoding)

			var same bool
			const comesBack = "SELECT convert_to($1, getdatabaseencoding()) = convert($2, 'UTF8', getdatabaseencoding())"
			require.NoError(t, conn.QueryRow(t.Context(), comesBack, text, []byte(text)).Scan(&same))
			require.True(t, same, encoding)
		}
	})

	t.Run("queries, parameters, lists and errors", func(t *testing.T) {
		conn := connectTo(t, inEncoding("WIN1252"))
		const odd = "é\U0010fe9d"
		// The server skips the second statement, whose formats must not be taken for those of a later one.
		var batch pgx.Batch
		batch.Queue("SELECT $1::text::int", odd)
		batch.Queue("SELECT 1, 2, 3, 4")
		require.ErrorContains(t, conn.SendBatch(t.Context(), &batch).Close(), odd)

		var text string
		var raw []byte
		var list []*string
		var number int
		const query = "SELECT '" + odd + "', convert_to($1 || ($2::text[])[1], 'WIN1252'), $2, 233"
		wantedList := []*string{new(odd), nil, new("")}
		require.NoError(t, conn.QueryRow(t.Context(), query, odd, wantedList).Scan(&text, &raw, &list, &number))
		require.Equal(t, odd, text)
		require.Equal(t, "\xe9\x9d\xe9\x9d", string(raw))
		require.Equal(t, wantedList, list)
		require.Equal(t, 233, number)

		_, err := conn.Exec(t.Context(), "SELECT 'か'")
		require.ErrorContains(t, err, "WIN1252, lacks")
		require.True(t, problem.IsPermanent(err))
	})

	t.Run("a statement that bypasses the translator fails", func(t *testing.T) {
		var batch pgconn.Batch
		batch.ExecParams("SELECT 'é'", nil, nil, nil, nil)
		_, err := connectTo(t, inEncoding("WIN1252")).PgConn().ExecBatch(t.Context(), &batch).ReadAll()
		require.Error(t, err)
	})

	t.Run("without PL/pgSQL the server converts", func(t *testing.T) {
		db := inEncoding("LATIN1")
		db.SQL(t, "DROP EXTENSION plpgsql")
		conn := connectTo(t, db)
		var text string
		require.NoError(t, conn.QueryRow(t.Context(), "SELECT chr(233)").Scan(&text))
		require.Equal(t, "é", text)
	})

	t.Run("UTF-8 has no translator", func(t *testing.T) {
		require.Nil(t, pgconnect.Charset(connectTo(t, inEncoding("UTF8")).PgConn()))
	})
}
