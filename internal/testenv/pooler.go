package testenv

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// poolerConfig has one server connection, so whatever a client leaves behind meets the next one.
const poolerConfig = `[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
default_pool_size = 1
%s
`

// StartPooler starts PgBouncer with further lines of configuration, and returns the database as seen through it.
func (d Database) StartPooler(t testing.TB, settings ...string) Database {
	t.Helper()
	port := FreePort()
	config := fmt.Appendf(nil, poolerConfig, d.Port, port, strings.Join(settings, "\n"))
	name := fmt.Sprintf("pooler-%d.ini", port)
	require.NoError(t, os.WriteFile(filepath.Join(d.folder, name), config, 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(d.folder, "users.txt"), []byte(`"postgres" ""`+"\n"), 0o644))

	command := exec.Command(Program(t, "pgbouncer"), name)
	command.Dir = d.folder
	if os.Getuid() == 0 {
		command.Args = append(command.Args, "-u", "nobody")
	}
	listen(t, port, command)
	return d.at(port)
}

// at returns the database as seen through another port.
func (d Database) at(port int) Database {
	return Database{Postgres: &Postgres{Port: port, Version: d.Version, bin: d.bin}, Name: d.Name, User: d.User}
}

// StartKeyRewriter starts a proxy that pools nothing but, like Neon's, tells each client a process id that is made up.
// It returns the database as seen through it.
func (d Database) StartKeyRewriter(t testing.TB) Database {
	t.Helper()
	port := FreePort()
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relayWithOtherKey(client, d.Port)
		}
	}()
	return d.at(port)
}

func relayWithOtherKey(client net.Conn, port int) {
	defer client.Close()
	server, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()

	// A message is a letter, a length that counts itself, and a body. That of K starts with the process id.
	header := make([]byte, 5)
	for header[0] != 'K' {
		if _, err := io.ReadFull(server, header); err != nil {
			return
		}
		body := make([]byte, binary.BigEndian.Uint32(header[1:])-4)
		if _, err := io.ReadFull(server, body); err != nil {
			return
		}
		if header[0] == 'K' {
			body[0] ^= 0x40
		}
		_, _ = client.Write(bytes.Join([][]byte{header, body}, nil))
	}
	_, _ = io.Copy(client, server)
}
