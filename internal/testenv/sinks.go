package testenv

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

// StartValkey returns the server's address.
func StartValkey(t testing.TB, flags ...string) string {
	t.Helper()
	port := FreePort()
	command := exec.Command(Program(t, "valkey-server"), append(
		[]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--save", "", "--dir", t.TempDir()},
		flags...)...)
	return strings.TrimPrefix(serve(t, port, command), "http://")
}

// proxied is a listener that gives out its proxy's address as its own.
type proxied struct {
	net.Listener
	address net.Addr
}

func (p proxied) Addr() net.Addr { return p.address }

// StartKafka starts kfake with one broker, which is reached only through the returned proxy.
// The proxy's URL is a bare host:port. With a nil secure, the broker has no TLS.
func StartKafka(t testing.TB, secure *tls.Config, options ...kfake.Opt) (cluster *kfake.Cluster, proxy *Proxy) {
	t.Helper()
	cluster, err := kfake.NewCluster(append(
		[]kfake.Opt{
			kfake.NumBrokers(1),
			kfake.AllowAutoTopicCreation(),
			kfake.DefaultNumPartitions(3),
			kfake.ListenFn(func(network, _ string) (net.Listener, error) {
				listener, err := net.Listen(network, "127.0.0.1:0")
				require.NoError(t, err)
				proxy = StartProxy(t, listener.Addr().String())
				if secure != nil {
					listener = tls.NewListener(listener, secure)
				}
				address, err := net.ResolveTCPAddr(network, proxy.URL)
				return proxied{listener, address}, err
			}),
		},
		options...)...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, proxy
}

// StartOpenSearch starts the server that the variable OPENSEARCH_TOOL names, and returns its URL.
func StartOpenSearch(t testing.TB) string {
	t.Helper()
	tool := os.Getenv("OPENSEARCH_TOOL")
	port := FreePort()
	if tool == "" {
		t.Fatal("OPENSEARCH_TOOL is not set; run this test with `make test-all`")
	}
	folder, err := os.MkdirTemp("", "waltrail-opensearch-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	home := filepath.Join(tool, "libexec", "opensearch")
	require.NoError(t, os.CopyFS(folder, os.DirFS(filepath.Join(home, "config"))))
	jvmOptions := fmt.Appendf(nil, `-Xms512m
-Xmx512m
-XX:TieredStopAtLevel=1
-Djava.io.tmpdir=%s
-javaagent:%s/agent/opensearch-agent.jar
--add-modules=jdk.incubator.vector
`, folder, home)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "jvm.options"), jvmOptions, 0o666))
	command := exec.Command(filepath.Join(home, "bin", "opensearch"), "-Ediscovery.type=single-node",
		"-Enetwork.host=127.0.0.1", fmt.Sprint("-Ehttp.port=", port), fmt.Sprint("-Etransport.port=", FreePort()),
		"-Epath.data="+folder+"/data", "-Epath.logs="+folder+"/logs",
		"-Ecluster.routing.allocation.disk.threshold_enabled=false")
	command.Dir = folder
	command.Env = append(os.Environ(), "OPENSEARCH_PATH_CONF="+folder,
		"OPENSEARCH_JAVA_HOME="+filepath.Join(tool, "lib", "jvm"), "OPENSEARCH_TMPDIR="+folder)
	if os.Getuid() == 0 {
		Output(t, exec.Command("chown", "-R", strconv.Itoa(nobody), folder))
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return serve(t, port, command)
}

// Intercept returns the URL of a proxy for a web server.
func Intercept(t testing.TB, server string, intercept Interceptor) string {
	target, err := url.Parse(server)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return startHTTP(t, intercept, proxy)
}
