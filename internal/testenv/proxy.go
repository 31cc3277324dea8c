package testenv

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

// Proxy is toxiproxy in front of a server.
type Proxy struct {
	// URL reaches the server through the proxy.
	URL   string
	proxy *toxiproxy.Proxy
}

// StartProxy starts a proxy for the database, which passes everything on until it is told otherwise.
func (d Database) StartProxy(t testing.TB) *Proxy {
	t.Helper()
	return StartProxy(t, d.URL())
}

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// StartProxy starts a proxy for any server, given a URL or other text that holds its address.
func StartProxy(t testing.TB, url string) *Proxy {
	t.Helper()
	listen := fmt.Sprint("127.0.0.1:", FreePort())
	upstream := loopback.FindString(url)
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "server",
		listen, upstream)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return &Proxy{URL: strings.Replace(url, upstream, listen, 1), proxy: proxy}
}

// Cut closes every connection.
func (p *Proxy) Cut(t testing.TB) { p.Outage(t, func() {}) }

// Outage closes every connection, and refuses new ones while an action runs.
func (p *Proxy) Outage(t testing.TB, meanwhile func()) {
	p.proxy.Stop()
	meanwhile()
	// A child process that another test is starting holds the old listener for a moment.
	Eventually(t, "the proxy listens again", func() bool { return p.proxy.Start() == nil })
}

// Swallow drops everything that goes "upstream" to the database or "downstream" from it, and closes nothing.
func (p *Proxy) Swallow(t testing.TB, directions ...string) {
	for _, direction := range directions {
		_, err := p.proxy.Toxics.AddToxicJson(
			strings.NewReader(`{"type": "timeout", "stream": "` + direction + `", "attributes": {"timeout": 0}}`),
		)
		require.NoError(t, err)
	}
}

// Heal undoes Swallow, and closes the connections that lost data.
func (p *Proxy) Heal(t testing.TB) { p.proxy.Toxics.ResetToxics(t.Context()) }
