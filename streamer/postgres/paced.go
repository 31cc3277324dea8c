package postgres

import (
	"bufio"
	"net"
	"sync/atomic"
	"time"
)

// pacedConn reads seldom and much, since waking a reader for each message slows the walsender down.
// It lies below TLS, whose reads never return more than one message.
type pacedConn struct {
	net.Conn
	buffered *bufio.Reader
	// pause follows each read that drained the socket.
	pause   time.Duration
	drained bool
	// since is when the read under way began, in Unix nanoseconds, or 0.
	since atomic.Int64
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(into []byte) (int, error) { return f(into) }

func newPacedConn(conn net.Conn) *pacedConn {
	p := &pacedConn{Conn: conn}
	p.buffered = bufio.NewReaderSize(readFunc(p.fill), bufferSize)
	return p
}

// pace starts the pauses, once the connection has gone from requests and replies to streaming.
//
// On one machine the walsender pays for both ends of every packet, which doubles its work. So there a small receive
// window makes its messages queue up into large packets. Over a network that would limit the rate.
func (p *pacedConn) pace() {
	p.pause = time.Millisecond
	tcp, isTCP := p.Conn.(socket).Conn.(*net.TCPConn)
	if !isTCP || !tcp.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() {
		return
	}
	if err := tcp.SetReadBuffer(64 << 10); err == nil {
		p.pause = 20 * time.Millisecond
	}
}

func (p *pacedConn) Read(into []byte) (int, error) { return p.buffered.Read(into) }

// fill reads from the socket. A short read shows that it is drained.
func (p *pacedConn) fill(into []byte) (int, error) {
	if p.drained {
		time.Sleep(p.pause)
	}
	p.since.Store(time.Now().UnixNano())
	n, err := p.Conn.Read(into)
	p.since.Store(0)
	p.drained = n < min(len(into), 16<<10)
	return n, err
}

// silence returns how long the reader has been waiting for the server.
func (p *pacedConn) silence() time.Duration {
	if since := p.since.Load(); since != 0 {
		return time.Since(time.Unix(0, since))
	}
	return 0
}
