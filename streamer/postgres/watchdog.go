package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/pace"
)

const (
	watchEvery = 2 * time.Second
	// shutdownGrace lets the last batch be confirmed, if the store is quick.
	shutdownGrace = 2 * time.Second
	// silenceLimit is long for a walsender that is asked for a reply twice a second.
	silenceLimit  = 10 * time.Second
	probePatience = 5 * time.Second
)

// watch cuts the session's connections when they hold up a shutdown or have gone dead. The function that it returns ends it.
func (s *session) watch(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		for pace.Sleep(ctx, watchEvery) == nil {
			var cause string
			if s.isShuttingDown(ctx) && pace.Sleep(ctx, shutdownGrace) == nil {
				cause = "the server is shutting down"
			} else if s.replication.paced.silence() > silenceLimit && s.isDead(ctx) {
				cause = "the server has stopped answering"
			}
			if cause != "" && ctx.Err() == nil {
				s.logger.Warn("closing every connection", "reason", cause)
				s.upstream.sever()
				s.sever()
				return
			}
		}
	}()
	return stop
}

func (s *session) isShuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	return pgconnect.Code(s.upstream.explain(s.upstream.pool.Ping(ctx))) == pgerrcode.CannotConnectNow
}

// isDead asks over a new connection, since a walsender that decodes a huge transaction is silent too.
func (s *session) isDead(ctx context.Context) bool {
	probing, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	conn, err := s.upstream.connect(probing)
	if err != nil {
		return pgconnect.Code(err) == "" && s.replication.paced.silence() > silenceLimit
	}
	defer conn.Close(probing)
	const ours = " FROM pg_stat_activity WHERE pid = (SELECT active_pid FROM pg_replication_slots WHERE slot_name = $1) AND pid = $2"
	pid := int32(s.replication.conn.PID())
	busy := false
	err = conn.QueryRow(probing, "SELECT EXISTS (SELECT"+ours+" AND coalesce(wait_event, '') !~ '^(WalSender|WaitForStandby|Client)')", s.options.Slot, pid).
		Scan(&busy)
	if busy || pgconnect.Code(err) != "" || pace.Sleep(ctx, 2*time.Second) != nil ||
		s.replication.paced.silence() < silenceLimit {
		return false
	}
	// The server would keep the slot for it until wal_sender_timeout.
	_, _ = conn.Exec(probing, "SELECT pg_terminate_backend(pid)"+ours, s.options.Slot, pid)
	return true
}
