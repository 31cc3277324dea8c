package testenv

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Function is a zip's bootstrap under the Lambda runtime emulator.
type Function struct {
	*Process
	url string
	// The emulator takes one invocation at a time.
	busy sync.Mutex
}

// StartFunction runs a function's zip with these environment variables and no others.
func StartFunction(t testing.TB, zipFile string, environment []string) *Function {
	t.Helper()
	archive, err := zip.OpenReader(zipFile)
	require.NoError(t, err)
	defer archive.Close()
	folder := t.TempDir()
	port := FreePort()
	require.NoError(t, os.CopyFS(folder, archive))
	command := exec.Command(Program(t, "aws-lambda-rie"),
		"--runtime-interface-emulator-address", "127.0.0.1:"+strconv.Itoa(port),
		"--runtime-api-address", "127.0.0.1:"+strconv.Itoa(FreePort()), "--log-level", "error",
		filepath.Join(folder, "bootstrap"))
	command.Dir = folder
	command.Env = environment
	process, address := listen(t, port, command)
	// Only an orderly stop ends the bootstrap too.
	t.Cleanup(func() { process.Stop(os.Interrupt) })
	return &Function{Process: process, url: address + "/2015-03-31/functions/function/invocations"}
}

// Invoke sends an event, and returns the handler's error.
func (f *Function) Invoke(event []byte) error {
	f.busy.Lock()
	defer f.busy.Unlock()
	response, err := http.Post(f.url, "application/json", bytes.NewReader(event))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if reply, _ := io.ReadAll(response.Body); string(reply) != "null" {
		return fmt.Errorf("the function answered %s %s", response.Status, reply)
	}
	return nil
}
