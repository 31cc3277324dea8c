package testenv

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Meter is a relay in front of a database, which counts the bytes that the server sends.
type Meter struct {
	// URL reaches the database through the relay.
	URL  string
	sent atomic.Int64
}

// StartMeter starts a relay for the database.
func (d Database) StartMeter(t testing.TB) *Meter {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })

	upstream := loopback.FindString(d.URL())
	m := &Meter{URL: strings.Replace(d.URL(), upstream, listener.Addr().String(), 1)}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go m.relay(client, upstream)
		}
	}()
	return m
}

// relay passes data both ways until either side closes its connection.
func (m *Meter) relay(client net.Conn, upstream string) {
	defer client.Close()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, io.TeeReader(server, m))
}

// Write counts bytes that the server has sent.
func (m *Meter) Write(data []byte) (int, error) {
	m.sent.Add(int64(len(data)))
	return len(data), nil
}

// Bytes returns how much the server has sent so far, on all connections.
func (m *Meter) Bytes() int64 { return m.sent.Load() }
