package pgconnect

import (
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/problem"
)

func TestAPoolersRefusalIsExplained(t *testing.T) {
	for _, cause := range []error{
		errPooler,
		&pgconn.PgError{Code: pgerrcode.ProtocolViolation, Message: "unsupported startup parameter: options"},
		&pgconn.PgError{Code: pgerrcode.ProtocolViolation, Message: "unsupported startup parameter in options: xmloption"},
		&pgconn.PgError{Code: pgerrcode.FeatureNotSupported, Message: "doesn't support command-line options"},
	} {
		err := Explain(failToConnect(t, cause), "--source")
		require.ErrorIs(t, err, errPooler)
		require.ErrorContains(t, err, "own host and port (usually 5432) in --source")
		require.True(t, problem.IsPermanent(err))
	}

	for _, cause := range []error{
		&pgconn.PgError{Code: pgerrcode.ProtocolViolation, Message: "no more connections allowed"},
		&pgconn.PgError{Code: pgerrcode.InvalidParameterValue, Message: `invalid value for parameter "xmloption"`},
	} {
		require.NotErrorIs(t, Explain(failToConnect(t, cause), "--source"), errPooler)
	}
}

func TestPoolerFix(t *testing.T) {
	require.Contains(t, poolerFix("ep-a-pooler.eu-central-1.aws.Neon.tech", "--source"), "take -pooler out")
	require.Contains(t, poolerFix("aws-0-eu-west-1.pooler.supabase.com", "--source"), "db.<project>.supabase.co")
	require.Contains(t, poolerFix("shop.proxy-a.eu-west-1.rds.amazonaws.com", "--source"), "RDS Proxy")
}

func TestTheUsersOwnOptionsAreKept(t *testing.T) {
	config, err := Parse("host=127.0.0.1 options='-c role=reader'", "--source")
	require.NoError(t, err)
	require.Equal(t, "-c role=reader -c xmloption=content", config.RuntimeParams["options"])
}
