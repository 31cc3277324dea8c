//go:build services

package e2e

import (
	"debug/elf"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cmd/dist/artifacts"
	"github.com/waltrail/waltrail/internal/testenv"
)

func TestModuleAndExamplesAreValid(t *testing.T) {
	t.Parallel()
	contains(t, testenv.InitTofu(t, repository(t), "infra").Run(t, "test"), "14 passed, 0 failed")
	for _, example := range args("minimal", "production") {
		testenv.InitTofu(t, repository(t), "infra/examples/"+example).Run(t, "validate")
	}
}

func TestDistImageIsSmallStaticAndPushed(t *testing.T) {
	t.Parallel()
	program := imageProgram(t)
	info, err := os.Stat(program)
	require.NoError(t, err)
	t.Logf("the image holds %d bytes", info.Size())
	equal(t, "under 30 MB, unpacked", info.Size() < 30e6, true)
	file, err := elf.Open(program)
	require.NoError(t, err)
	defer file.Close()
	equal(t, "static", file.Section(".interp") == nil, true)
	modules := testenv.Output(t, exec.Command("go", "version", "-m", program))
	equal(t, "code of Iceberg, Arrow or a sink",
		regexp.MustCompile(`apache|franz-go|redis|google.com|grpc|kinesis|sns|sqs|pebble`).FindString(modules), "")

	// One file serves every program.
	config := filepath.Join(t.TempDir(), "waltrail.yaml")
	require.NoError(t,
		os.WriteFile(config, []byte("keep_batches: 30d\nsource: postgres://archiver@127.0.0.1/shop\n"), 0o600))
	contains(t, testenv.Output(t, exec.Command(program, "init", "--print", "--config", config)), "waltrail_shop")

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	pushed, err := artifacts.Push(t.Context(), distFolder(t), strings.TrimPrefix(server.URL, "http://")+"/waltrail:test")
	require.NoError(t, err)
	reference, err := name.NewDigest(pushed)
	require.NoError(t, err)
	image, err := remote.Image(reference)
	require.NoError(t, err)
	require.NoError(t, validate.Image(image))
	settings, err := image.ConfigFile()
	require.NoError(t, err)
	equal(t, "user and health check", settings.Config.User+" "+strings.Join(settings.Config.Healthcheck.Test, " "),
		"65532:65532 CMD /waltrail-streamer health")
}

func TestSourceCertificateIsVerified(t *testing.T) {
	s := newSite(t)
	s.db.DemandTLS(t)
	s.run("stream", "--once", "--source-ca", s.db.Certificate(t))
	s.expect(
		1,
		args("stream", "--once", "--source-ca", s.db.Certificate(t),
			"--source", strings.Replace(s.db.URL(), "127.0.0.1", "localhost", 1)),
		"certificate",
	)
	s.write("old.pem", []byte(strings.ReplaceAll(s.db.Certificate(t), "\n", "\r\n")))
	s.run("stream", "--once", "--source-ca", s.path("old.pem"))
	s.db.DemandTLS(t)
	s.expect(1, args("stream", "--once", "--source-ca", s.path("old.pem")), "unknown authority", "--source-ca")
	s.expect(2, args("stream", "--once", "--source-ca", s.path("waltrail.json")), "holds no certificate")
}
