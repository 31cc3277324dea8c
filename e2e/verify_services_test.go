//go:build services

package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

func TestKeyRotationAndTheReport(t *testing.T) {
	s := sealedSample(t)
	old := filepath.Join(s.home, "old.pub")
	require.NoError(t, os.Rename(s.publicKey(), old))
	key := filepath.Join(s.home, "new.pem")
	testenv.Output(t,
		exec.Command(testenv.Program(t, "openssl"), "ecparam", "-genkey", "-name", "prime256v1", "-out", key))
	s.pinKey("--signing-key", key)
	middle := s.sql("SELECT now()")
	s.sql(`ALTER TABLE tick ADD "two
lines" int; INSERT INTO tick VALUES (10); SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; CREATE TABLE late AS SELECT 1 n`)
	s.env = append(s.env, "WALTRAIL_TABLES={late: {insert_only: true}}")
	s.refused(1, args("run", "--once", "--signing-key", key), "signed by another key", "--previous-key sha256:")
	s.run("audit", "--signing-key", key, "--previous-key", old, "--seal-copies", s.vault())
	s.sql("INSERT INTO tick VALUES (11)")
	s.run("run", "--once", "--signing-key", key, "--seal-copies", s.vault())
	s.expect(1, args("verify", "--public-key", old), "FORGED")

	file := filepath.Join(s.home, "report.txt")
	s.run(s.strictVerify("--report", file)...)
	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	t.Log(string(whole))
	for _, line := range []string{
		`public.tick +10 `, `public.late +1 +insert-only`, `(?s)LSN CONTINUITY.*\n1 .*\n2 .*GAPS`, `GAPS\n.*\n.*slot was dropped`, `"add column two\\nlines integer"`,
		`SIGNING KEYS\n.*\n.*sha256:\w+ +false\n.*sha256:\w+ +true\n`,
	} {
		equal(t, "the report has "+line, regexp.MustCompile(line).Match(whole), true)
	}
	later := s.run(s.strictVerify("--report", "-", "--from", middle)...).stdout
	equal(t, "events before the period", strings.Count(later, "start capturing table"), 1)
	s.env = append(s.env, "WALTRAIL_UNTIL=2999-01-01")
	contains(t, s.run(s.strictVerify("--report", "-", "--to", "yesterday")...).stdout, "TABLES COVERED\nnone",
		"GAPS\nnone")
	s.refused(2, args("verify", "--from", "03/04/2026"), "ambiguous")
}

func TestKMSAndASecondBucket(t *testing.T) {
	s := newSite(t).onS3(testenv.StartS3(t, nil))
	endpoint := testenv.StartMoto(t)
	s.env = append(s.env, "AWS_ENDPOINT_URL_KMS="+endpoint)
	s.sql("CREATE TABLE tick AS SELECT 1 n")
	s.refused(1, args("run", "--once", "--signing-key", "kms:alias/absent"), "kms:GetPublicKey")
	key := "kms:" + testenv.NewSigningKey(t, endpoint)
	vault := "s3://" + testenv.Bucket + "/vault"
	s.run("run", "--once", "--signing-key", key, "--seal-copies", vault)
	s.pinKey("--signing-key", key)
	s.env = append(s.env, "AWS_ENDPOINT_URL_KMS=http://127.0.0.1:1")
	equal(
		t,
		"verify, with no KMS",
		strings.HasPrefix(s.run("verify", "--public-key", s.publicKey(), "--outside-seal", vault).stdout,
			"OK: 1 manifests, 1 seals"),
		true,
	)
}

func TestCheckingASealWithOpenSSL(t *testing.T) {
	s := sealedSample(t)
	testenv.Program(t, "openssl")
	check := func() (string, error) {
		command := exec.Command("sh", "-ec", codeBlock(t, "docs/format.md", "Checking a seal with openssl"))
		command.Dir = s.home
		output, err := command.CombinedOutput()
		return string(output), err
	}
	output, err := check()
	equal(t, output, err, nil)
	contains(t, output, "Verified OK")
	for _, key := range []string{store.Seals.Key(1), store.Manifests.Key(1)} {
		content := s.read(key)
		s.write(key, bytes.Replace(content, []byte("archive"), []byte("Archive"), 1))
		_, err = check()
		equal(t, "the lines pass an altered "+key, err == nil, false)
		s.write(key, content)
	}
}
