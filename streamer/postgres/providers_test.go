package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProviderWith(t *testing.T) {
	require.Equal(t, `ALTER ROLE "a""%s" REPLICATION`, providerWith(nil, nil).replicationFix(`a"%s`))
	require.Equal(t, `GRANT rds_replication TO "ann"`, providerWith([]string{"rds_superuser"}, nil).replicationFix("ann"))
	require.Equal(t, "Neon", providerWith([]string{"rds_superuser"}, []string{"neon.tenant_id"}).name)

	for _, p := range providers {
		require.Contains(t, p.replicationFix("ann"), `"ann"`, p.name)
		require.NotContains(t, p.replicationFix("ann"), "%!", p.name)
		require.NotContains(t, p.walLimitFix(), "ALTER SYSTEM", p.name)
	}
}

func TestWALLevel(t *testing.T) {
	for _, test := range []struct {
		level                walLevel
		logical, slotAllowed bool
	}{
		{level: walLevel{set: "logical"}, logical: true, slotAllowed: true},
		{level: walLevel{set: "replica"}},
		{level: walLevel{set: "replica", effective: "logical"}, logical: true, slotAllowed: true},
		{level: walLevel{set: "replica", effective: "replica"}, slotAllowed: true},
		{level: walLevel{set: "minimal", effective: "minimal"}},
	} {
		require.Equal(t, test.logical, test.level.isLogical(), test.level)
		require.Equal(t, test.slotAllowed, test.level.allowsSlotOnPrimary(), test.level)
	}
}
