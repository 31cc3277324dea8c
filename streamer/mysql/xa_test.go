package mysql

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHeldXATransactionsShareOneLimit(t *testing.T) {
	hold := xaHold{prepared: map[string]*heldXA{}}
	prepare := func(xid string, sizes ...int) {
		hold.open = &heldXA{xid: xid}
		for _, size := range sizes {
			hold.add(sizedAction{size: size, do: func() error { return nil }})
		}
		hold.prepare()
	}
	prepare("fits", maxHeldBytes-10, 5)
	prepare("overflows", 3, 3, 1)

	_, held := hold.take("overflows")
	require.False(t, held)
	actions, held := hold.take("fits")
	require.True(t, held)
	require.Len(t, actions, 2)
	require.Zero(t, hold.bytes)
}
