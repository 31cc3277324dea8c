package testenv

import (
	"fmt"
	"strings"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Proxy is toxiproxy in front of a database.
type Proxy struct {
	// URL reaches the database through the proxy.
	URL   string
	proxy *toxiproxy.Proxy
}

// StartProxy passes everything on until it is told otherwise.
func (d Database) StartProxy(t testing.TB) *Proxy {
	t.Helper()
	listen, upstream := fmt.Sprint("127.0.0.1:", FreePort()), fmt.Sprint("127.0.0.1:", d.Port)
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "postgres", listen, upstream)
	Must(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return &Proxy{URL: strings.Replace(d.URL(), upstream, listen, 1), proxy: proxy}
}

// Cut closes every connection.
func (p *Proxy) Cut(t testing.TB) {
	p.proxy.Stop()
	Must(t, p.proxy.Start())
}

// Swallow drops everything that goes "upstream" to the database or "downstream" from it, and closes nothing.
func (p *Proxy) Swallow(t testing.TB, directions ...string) {
	for _, direction := range directions {
		_, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "timeout", "stream": "` + direction + `", "attributes": {"timeout": 0}}`))
		Must(t, err)
	}
}

// Heal undoes Swallow, and closes the connections that lost data.
func (p *Proxy) Heal(t testing.TB) { p.proxy.Toxics.ResetToxics(t.Context()) }
