package history

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/waltrail/waltrail/manifests"
)

func TestMergingKeepsFilesFewAndRewritesLittle(t *testing.T) {
	const fileSize = 256 << 20
	sizeOf := func(file manifests.File) int64 { return file.Size }
	for _, typical := range []int64{4 << 10, 200 << 10, 8 << 20, 150 << 20} {
		random := rand.New(rand.NewPCG(uint64(typical), 0))
		var files []manifests.File
		var written, rewritten int64
		for seq := range int64(3000) {
			file := manifests.File{
				Size:   1 + random.Int64N(typical>>random.IntN(4)),
				Extent: manifests.Extent{FirstSeq: seq},
			}
			files = append(files, file)
			written += file.Size
			for run := NextRun(files, sizeOf, fileSize); run != nil; run = NextRun(files, sizeOf, fileSize) {
				merged := manifests.File{Extent: run[0].Extent}
				start := slices.IndexFunc(files, func(f manifests.File) bool { return f.FirstSeq == run[0].FirstSeq })
				for _, file := range run {
					merged.Size += file.Size
				}
				rewritten += merged.Size
				if merged.Size > fileSize {
					t.Fatalf("a merge of %d bytes", merged.Size)
				}
				files = slices.Replace(files, start, start+len(run), merged)
			}
		}
		// A run under tinyRunBytes is rewritten for every few files.
		tooManyFiles := len(files) > int(2*written/fileSize)+40
		tooMuchRewritten := rewritten > 6*written+3000*tinyRunBytes/(minRunFiles-1)
		if tooManyFiles || tooMuchRewritten {
			t.Errorf("files of about %d bytes: %d are left of %d MB, and %d MB were rewritten",
				typical, len(files), written>>20, rewritten>>20)
		}
	}
}
