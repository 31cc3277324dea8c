//go:build integration

package restore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

func TestFollowAppliesChangesAndRefills(t *testing.T) {
	database := testenv.StartPostgres(t).NewDatabase(t)
	// The orders load before the users that they refer to, and the trigger would refuse them.
	database.SQL(t, `
CREATE TABLE users (id bigint PRIMARY KEY);
CREATE TABLE orders (id bigserial PRIMARY KEY REFERENCES users, note text);
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
CREATE TRIGGER refuse BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION refuse();`)
	conn := database.Connect(t)
	ask := func(sql string) (answer string) {
		require.NoError(t, conn.QueryRow(t.Context(), sql).Scan(&answer))
		return answer
	}
	const allOrders = "SELECT string_agg(id || '=' || note, ' ' ORDER BY id) FROM orders"

	archive := batchtest.New(t, storetest.NewMemory())
	orders := archive.Create(batchtest.Table(1, "orders", "note"))
	users := archive.Create(batchtest.Table(2, "users"))
	missing := archive.Create(batchtest.Table(3, "missing"))
	archive.Copy(users, batchtest.Row("5"), batchtest.Row("6"), batchtest.Row("7"))
	archive.Copy(missing, batchtest.Row("1"))
	archive.Commit(batchtest.Insert(orders, batchtest.Row("5", "large")))

	options := testOptions(t)
	var err error
	options.Target, err = pgconnect.Parse(database.URL(), "--to")
	require.NoError(t, err)
	followOnce := func() {
		archive.Cut()
		result, err := Follow(t.Context(), archive.Store, options, true)
		require.NoError(t, err)
		require.Equal(t, archive.Seq(), result.Seq)
	}

	followOnce()
	require.Equal(t, "5=large", ask(allOrders))
	require.Equal(t, "1", ask("SELECT id::text FROM missing"))
	require.Equal(t, "5", ask("SELECT last_value::text FROM orders_id_seq"))
	require.Equal(t, "O", ask("SELECT tgenabled::text FROM pg_trigger WHERE tgname = 'refuse'"))
	require.Equal(t, "1", ask("SELECT count(*)::text FROM pg_constraint WHERE contype = 'f'"))

	// A key changes, and the unchanged TOAST value is not sent.
	archive.Commit(
		batchtest.Update(orders, batchtest.Row("5", batchtest.Unsent), batchtest.Row("7", batchtest.Unsent)),
		batchtest.Insert(orders, batchtest.Row("6", "")),
	)
	followOnce()
	require.Equal(t, "6= 7=large", ask(allOrders))
	require.Equal(t, "7", ask("SELECT last_value::text FROM orders_id_seq"))

	// A change that does not find its row has the table refilled.
	database.SQL(t, "DELETE FROM orders")
	archive.Commit(batchtest.Update(orders, nil, batchtest.Row("6", "edited")))
	followOnce()
	require.Equal(t, "6=edited 7=large", ask(allOrders))

	archive.Commit(batchtest.Truncate(orders), batchtest.Insert(orders, batchtest.Row("5", "new")))
	followOnce()
	require.Equal(t, "5=new", ask(allOrders))
	require.Equal(t, "7", ask("SELECT last_value::text FROM orders_id_seq"), "a sequence never goes back")

	_, err = Run(t.Context(), archive.Store, options)
	require.ErrorContains(t, err, "is not empty in the target")
}
