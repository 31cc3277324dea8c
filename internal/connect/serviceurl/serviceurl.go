// Package serviceurl reads the address of a service, with its login and TLS options. The sinks use it, and so do the
// MySQL and Kafka sources. Its main type is Address.
package serviceurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/waltrail/waltrail/internal/connect/secrets"
	"github.com/waltrail/waltrail/internal/problem"
)

// Address is a parsed URL or ARN. No error quotes it, since it may contain a password.
type Address struct {
	// Scheme is in lowercase. For an ARN it is the service, and for - it is "stdout".
	Scheme string
	// Host includes the port. For an ARN it is the whole ARN.
	Host string
	// Path has no slash at either end.
	Path string
	// Secret names the secret in Secrets Manager that has the login, if any.
	Secret string
	// Credentials, if set, gives the user name and password in place of those in the URL.
	Credentials secrets.Login
	// RootCA, if set, has the certificates to trust, as PEM. The option ca overrides it.
	RootCA []byte

	user *url.Userinfo
	// options has the URL's query, with the names in lowercase.
	options map[string]string
}

// Parse reads scheme://[user:password@]host[/path][?option=value], an ARN, or - for standard output. secret names the
// secret that has the login, and may be empty.
func Parse(text, secret string) (*Address, error) {
	a := &Address{Secret: strings.TrimSpace(secret), options: map[string]string{}}
	if a.Secret != "" {
		a.Credentials = secrets.Password(a.Secret, "the sink's secret")
	}

	text = strings.TrimSpace(text)
	if text == "-" {
		a.Scheme = "stdout"
		return a, nil
	}
	if name, err := arn.Parse(text); err == nil {
		a.Scheme = name.Service
		a.Host = text
		return a, nil
	}

	parsed, query, ok := parseURL(text)
	if !ok {
		const fix = "write it as scheme://user:password@host:port, with a password's special characters as %XX"
		return nil, problem.Newf(fix, "the address is not a URL, an ARN or -")
	}
	a.Scheme = parsed.Scheme
	a.Host = parsed.Host
	a.Path = strings.Trim(parsed.Path, "/")
	a.user = parsed.User
	for name, values := range query {
		a.options[strings.ToLower(name)] = values[len(values)-1]
	}
	return a, nil
}

// parseURL returns no error, because the parser's would quote the password.
func parseURL(text string) (*url.URL, url.Values, bool) {
	parsed, err := url.Parse(text)
	if err != nil {
		return nil, nil, false
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, nil, false
	}

	// An unescaped #, / or ? in a password ends the host early, and leaves the @ in a later part.
	brokenPassword := parsed.Fragment != "" || strings.Contains(parsed.Path+parsed.RawQuery, "@")
	return parsed, query, parsed.Scheme != "" && parsed.Host != "" && !brokenPassword
}

// Allow fails if the address has any option other than these. It also fails if it has a path, unless "/" is among them.
func (a *Address) Allow(options ...string) error {
	if a.Path != "" && !slices.Contains(options, "/") {
		return problem.Newf("leave it out; the setting `topic` names topics", "a %s address has no path", a.Scheme)
	}

	options = slices.DeleteFunc(options, func(name string) bool { return name == "/" })
	for name := range a.options {
		if !slices.Contains(options, name) {
			fix := "it takes " + cmp.Or(strings.Join(options, ", "), "none")
			return problem.Newf(fix, "a %s address has no option %.30q", a.Scheme, name)
		}
	}
	return nil
}

// Option returns an option's value in lowercase, or "" if the address does not have it.
func (a *Address) Option(name string) string { return strings.ToLower(a.options[name]) }

// HasLogin reports whether the address has a login, in the URL or elsewhere.
func (a *Address) HasLogin() bool { return a.user != nil || a.Credentials != nil }

// Login returns the user name and password. It reads a secret anew at each call, so that the secret may rotate.
func (a *Address) Login(ctx context.Context) (user, password string, err error) {
	if a.Credentials != nil {
		return a.Credentials(ctx, a.Host, a.user.Username())
	}
	password, _ = a.user.Password()
	return a.user.Username(), password, nil
}

// TLS returns the TLS configuration, or nil for a connection without TLS. The option tls decides. Without that option,
// TLS is on if byDefault is set or certificates are given.
func (a *Address) TLS(byDefault bool) (*tls.Config, error) {
	hasRoots := a.options["ca"] != "" || a.RootCA != nil
	on := byDefault || hasRoots
	if option := a.Option("tls"); option != "" {
		var err error
		if on, err = strconv.ParseBool(option); err != nil {
			return nil, problem.Newf("write tls=true or tls=false", "the option tls is neither true nor false")
		}
	}
	if !on {
		if a.RootCA != nil {
			return nil, problem.Newf("choose one", "tls=false and --source-ca are both given")
		}
		return nil, nil
	}

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if hasRoots {
		roots, err := a.roots()
		if err != nil {
			return nil, problem.New("name a PEM file", fmt.Errorf("the option ca: %w", err))
		}
		config.RootCAs = roots
	}
	return config, nil
}

// roots returns the certificates in the file that the option ca names, or else those in RootCA.
func (a *Address) roots() (*x509.CertPool, error) {
	pem := a.RootCA
	if path := a.options["ca"]; path != "" {
		var err error
		if pem, err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}

	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, errors.New("it holds no certificate")
	}
	return pool, nil
}
