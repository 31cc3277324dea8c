package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/audit"
	"github.com/waltrail/waltrail/functions/audit/audittest"
	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// compacted returns an archive with this many manifests, and no seal.
func compacted(t *testing.T, count int) *storetest.Memory {
	archive := storetest.NewMemory()
	source := batchtest.New(t, archive)
	users := source.Create(batchtest.Table(7, "users"))
	for range count {
		source.Commit(batchtest.Insert(users, batchtest.Row("1")))
		source.Cut()
		_, err := compact.New(archive, compact.Options{}).Run(t.Context())
		require.NoError(t, err)
	}
	return archive
}

func TestAMissingManifestOrSealIsAFailure(t *testing.T) {
	// Readers start from the checkpoint in manifest 20, and so never miss an earlier one.
	sound := compacted(t, 22)
	sealed, err := audit.New(sound, audit.Options{Signer: audittest.NewSigner(t)}).Run(t.Context())
	require.NoError(t, err)
	manifest := store.Manifests.Key
	for _, key := range []string{manifest(1), manifest(7), manifest(20), manifest(sealed.Newest), store.Seals.Key(3)} {
		archive := sound.Clone()
		require.NoError(t, archive.Delete(t.Context(), key))
		s, err := Read(t.Context(), archive, Options{})
		require.NoError(t, err, key)
		require.Equal(t, "FAILED: lost manifest", s.Verdict, key)
		require.Contains(t, s.Findings[0].Detail, key+" is missing")
		require.Error(t, s.Failure())
	}

	s, err := Read(t.Context(), sound, Options{})
	require.NoError(t, err)
	require.Equal(t, "OK, with warnings: load behind", s.Verdict)
	require.NoError(t, s.Failure())
}

func TestSealingThatHasWaitedLongIsAFailure(t *testing.T) {
	for wait, want := range map[time.Duration][]string{
		time.Minute:               nil,
		manifests.MaxUnsealed / 2: {"audit behind"},
		manifests.MaxUnsealed * 2: {"audit behind!"},
	} {
		s := Status{Manifests: 2, Sealed: 1}
		s.Lag.Audit.Seconds = wait.Seconds()
		require.NoError(t, s.checkSealing(t.Context(), storetest.NewMemory()))
		require.Equal(t, want, checks(s), wait)
	}
}

func TestRunsWithOnceMayPause(t *testing.T) {
	const day = 24 * time.Hour
	for pause, want := range map[time.Duration][]string{day: nil, 2 * day: {"streamer silent"}, 9 * day: {"streamer silent!"}} {
		s := Status{LastBatch: time.Now().Add(-pause), Slot: &vitals.Slot{State: "inactive"}}
		s.checkStream(vitals.Summary{Once: true, NextBy: s.LastBatch})
		require.Equal(t, want, checks(s), pause)
	}
}
