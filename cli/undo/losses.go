package undo

import (
	"fmt"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

// checkLosses fails if the transaction went on in a lost batch, unless Force is set. It notes any other way in which a
// loss may have hidden something from the script.
func (u *undoer) checkLosses() error {
	const laterEditsUnknown = "The archive lacks %s: rows that were edited there are not listed as edited since."
	if u.view.Lost != nil {
		u.note(laterEditsUnknown, fmt.Sprintf("batch %d", u.view.Head.Number+1))
	}
	for _, loss := range u.view.Losses {
		if loss.Effect != manifests.LeavesGap {
			continue
		}
		beganBefore := u.firstSeq < loss.FirstSeq
		wentOnInLoss := beganBefore && u.lastSeq > loss.CompleteSeq
		// The gap has the commit time of the first transaction behind it.
		mayHaveBegunInLoss := !beganBefore && u.result.Time.Equal(loss.End.CompleteTime)
		switch {
		case wentOnInLoss && !u.Force:
			return problem.Newf("add --force for SQL that reverses the rest",
				"transaction %d went on in %s, which the archive has lost", u.ID, loss.Batches())
		case wentOnInLoss, mayHaveBegunInLoss:
			u.note("The archive lacks %s: any changes of this transaction there are not reversed.", loss.Batches())
		case beganBefore:
			u.note(laterEditsUnknown, loss.Batches())
		}
	}
	return nil
}
