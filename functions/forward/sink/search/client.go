// Package search is the sink that keeps an index of OpenSearch or Elasticsearch for each topic, with a document for
// each row. Package forwardcmd calls New.
package search

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// New returns the target at opensearch://[user:password@]host[:port][/path], or at elasticsearch://.
func New(address *serviceurl.Address) (sink.Target, error) {
	if err := address.Allow("/", "tls", "ca", "auth"); err != nil {
		return sink.Target{}, err
	}
	if strings.Contains(address.Host, ".aoss.") {
		return sink.Target{}, problem.Newf("use a managed domain", "OpenSearch Serverless is not supported")
	}
	signed := address.Option("auth") == "aws"
	if !signed && address.Option("auth") != "" {
		return sink.Target{}, problem.Newf("write auth=aws to sign requests, or give a login",
			"the option auth is unknown")
	}
	tlsByDefault := signed || address.HasLogin() || strings.HasSuffix(address.Host, ":443")
	tlsConfig, err := address.TLS(tlsByDefault)
	if err != nil {
		return sink.Target{}, err
	}

	open := func(ctx context.Context) (_ sink.Sink, err error) {
		c := newCluster(address, tlsConfig)
		if signed {
			c.aws, err = signingConfig(ctx, address.Host)
		} else {
			c.user, c.password, err = address.Login(ctx)
		}
		return c, err
	}
	return sink.Target{Traits: sink.Traits{Form: sink.Documents, MaxSize: 100 << 20}, Open: open}, nil
}

// domainHost captures the region in an AWS domain's endpoint for IPv4, or else in its dual-stack one.
var domainHost = regexp.MustCompile(`\.([a-z0-9-]+)\.es\.amazonaws\.com|\.aos\.([a-z0-9-]+)\.on\.aws`)

// signingConfig returns the AWS configuration, with the region that the host names, if it does.
func signingConfig(ctx context.Context, host string) (*aws.Config, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	if match := domainHost.FindStringSubmatch(host); match != nil {
		config.Region = cmp.Or(match[1], match[2])
	}
	return &config, nil
}

// cluster implements sink.Sink.
type cluster struct {
	base           url.URL
	transport      *http.Transport
	user, password string
	// aws is nil unless requests are signed.
	aws *aws.Config
	// claimed has the indexes that are known to belong to the archive.
	claimed map[string]bool
}

func newCluster(address *serviceurl.Address, tlsConfig *tls.Config) *cluster {
	base := url.URL{Scheme: "http", Host: address.Host, Path: "/" + address.Path}
	if tlsConfig != nil {
		base.Scheme = "https"
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig}
	return &cluster{base: base, transport: transport, claimed: map[string]bool{}}
}

// Close implements sink.Sink.
func (c *cluster) Close() { c.transport.CloseIdleConnections() }

// These are the answers that a caller may have a way round.
var (
	errTooLarge   = errors.New("the request is larger than the cluster takes")
	errNotFound   = errors.New("404 Not Found")
	errBadRequest = errors.New("400 Bad Request")
)

// call sends a request, and decodes its answer. An error leaves out the answer's text, which may quote a document.
func call[Answer any](ctx context.Context, c *cluster, method, endpoint string, body []byte) (Answer, error) {
	var answer Answer
	address := c.base.JoinPath(endpoint).String()
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return answer, problem.New("check the sink's address", err)
	}
	request.Header.Set("Content-Type", "application/json")
	if endpoint == bulkEndpoint {
		request.Header.Set("Content-Type", "application/x-ndjson")
	}
	if err := c.authorize(request, body); err != nil {
		return answer, problem.Temporary("check the AWS credentials", err)
	}

	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return answer, problem.Temporary("check that the cluster is up, and the options tls and ca", err)
	}
	defer response.Body.Close()

	if response.StatusCode == http.StatusRequestEntityTooLarge {
		return answer, errTooLarge
	}
	if response.StatusCode != http.StatusOK {
		return answer, problem.Temporary("check the login, its rights and the cluster's health",
			fmt.Errorf("%s answers %w", endpoint, statusError(response)))
	}
	if json.NewDecoder(response.Body).Decode(&answer) != nil {
		return answer, problem.Temporary("check the sink's address",
			fmt.Errorf("the answer of %s is cut short, or is not a cluster's", endpoint))
	}
	return answer, nil
}

func statusError(response *http.Response) error {
	switch response.StatusCode {
	case http.StatusNotFound:
		return errNotFound
	case http.StatusBadRequest:
		return errBadRequest
	}
	return errors.New(response.Status)
}

// authorize adds the login or the AWS signature to a request.
func (c *cluster) authorize(request *http.Request, body []byte) error {
	if c.user != "" {
		request.SetBasicAuth(c.user, c.password)
	}
	if c.aws == nil {
		return nil
	}
	keys, err := c.aws.Credentials.Retrieve(request.Context())
	if err != nil {
		return err
	}
	return v4.NewSigner().SignHTTP(request.Context(), keys, request, store.Hash(body), "es", c.aws.Region, time.Now())
}
