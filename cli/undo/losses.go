package undo

import (
	"fmt"

	"github.com/waltrail/waltrail/manifests"
)

// noteLosses notes each way in which a lost batch may have hidden something of a transaction from the script.
func (u *undoer) noteLosses(c *commit) {
	const laterEditsUnknown = "The archive lacks %s: rows that were edited there are not listed as edited since."
	if u.view.Lost != nil {
		u.note(laterEditsUnknown, fmt.Sprintf("batch %d", u.view.Head.Number+1))
	}
	for _, loss := range u.view.Losses {
		if loss.Effect != manifests.LeavesGap {
			continue
		}
		beganBefore := c.firstSeq < loss.FirstSeq
		wentOnInLoss := beganBefore && c.lastSeq > loss.CompleteSeq
		// The gap has the commit time of the first transaction behind it.
		mayHaveBegunInLoss := !beganBefore && c.time.Equal(loss.End.CompleteTime)
		switch {
		case wentOnInLoss:
			u.omit("The archive lacks %s, in which transaction %d went on.", loss.Batches(), c.ID)
		case mayHaveBegunInLoss:
			u.omit("The archive lacks %s: any changes of transaction %d there are not reversed.", loss.Batches(), c.ID)
		case beganBefore:
			u.note(laterEditsUnknown, loss.Batches())
		}
	}
}
