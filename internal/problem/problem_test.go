package problem

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKindsOfError(t *testing.T) {
	for _, test := range []struct {
		err               error
		text              string
		hasFix, permanent bool
	}{
		{io.EOF, "EOF", false, false},
		{New("fix it", io.EOF), "EOF; fix it", true, true},
		{Newf("fix it", "read: %w", io.EOF), "read: EOF; fix it", true, true},
		{fmt.Errorf("load: %w", New("fix it", io.EOF)), "load: EOF; fix it", true, true},
		{Temporary("wait", io.EOF), "EOF; wait", true, false},
		{Temporary("wait", New("fix it", io.EOF)), "EOF; fix it; wait", true, false},
	} {
		require.EqualError(t, test.err, test.text)
		require.ErrorIs(t, test.err, io.EOF)
		require.Equal(t, test.hasFix, HasFix(test.err), test.text)
		require.Equal(t, test.permanent, IsPermanent(test.err), test.text)
	}
}

func TestFoundPrefersTheErrorsOwnFix(t *testing.T) {
	want := Finding{Check: "slot", Severity: Failure, Detail: "EOF", Fix: "see the log"}
	require.Equal(t, want, Found("slot", io.EOF, "see the log"))
	want.Fix = "fix it"
	require.Equal(t, want, Found("slot", New("fix it", io.EOF), "see the log"))
}
