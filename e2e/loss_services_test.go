//go:build services

package e2e

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOtherSourcesGoOnAfterALoss(t *testing.T) {
	for name, start := range map[string]func(*testing.T) subject{"mysql": mysqlSubject(false), "mongodb": mongoSubject} {
		t.Run(name, func(t *testing.T) {
			source := start(t)
			s := siteAt(t, source.url)
			random := rand.New(rand.NewPCG(1, 2))
			writes := 0
			write := func() {
				writes++
				require.NoError(t, source.write(random, 1_000_000+writes))
			}
			s.run("run", "--once")

			write()
			lost := s.streamOnce()
			write()
			s.streamOnce()
			s.remove(lost...)
			s.checkHealed()

			s.remove(s.objects("batches/")...)
			write()
			s.checkHealed()
		})
	}
}
