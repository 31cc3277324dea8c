package history

const (
	// fanIn is how many files a merge waits for.
	fanIn = 8
	// tinyRun is so few bytes that rewriting them often costs nothing.
	tinyRun = 1 << 20
)

// NextRun returns the first run of neighbouring files that is worth merging into one of at most size bytes.
// No file of a run may dominate it, so that a change is rewritten only a few times on its way to a full file.
func NextRun[File any](files []File, sizeOf func(File) int64, size int64) []File {
	for start := range files {
		var total, largest int64
		end := start
		for ; end < len(files) && total+sizeOf(files[end]) <= size; end++ {
			total, largest = total+sizeOf(files[end]), max(largest, sizeOf(files[end]))
		}
		count := end - start
		closed := end < len(files)
		if count >= fanIn && (total <= tinyRun || 3*largest <= total) || closed && count >= 2 && 4*largest <= 3*total {
			return files[start:end]
		}
	}
	return nil
}
