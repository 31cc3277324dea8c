package kafkaclient

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// Registry returns a client for the schema registry at http[s]://[user:password@]host[:port][/path].
func Registry(at *serviceurl.Address) (*sr.Client, error) {
	if at.Scheme != "http" && at.Scheme != "https" {
		return nil, problem.Newf("write it as https://host:8081", "the registry's address is not a web address")
	}
	if err := at.Allow("/", "ca"); err != nil {
		return nil, err
	}
	config, err := at.TLS(at.Scheme == "https")
	if err != nil {
		return nil, err
	}

	url := strings.TrimSuffix(at.Scheme+"://"+at.Host+"/"+at.Path, "/")
	client := &http.Client{
		Timeout:   30 * time.Second,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config},
	}
	addLogin := func(request *http.Request) error {
		user, password, err := at.Login(request.Context())
		if user != "" {
			request.SetBasicAuth(user, password)
		}
		return err
	}
	return sr.NewClient(sr.URLs(url), sr.HTTPClient(client), sr.PreReq(addLogin))
}

// RegistryError adds the HTTP status to a registry's error, and shortens its text. The client reports only the
// response's body, which from a proxy may be empty or a whole page.
func RegistryError(err error) error {
	answer, found := errors.AsType[*sr.ResponseError](err)
	if !found {
		return err
	}
	status := answer.StatusCode
	return fmt.Errorf("the registry answers %d %s: %.200q", status, http.StatusText(status), answer.Error())
}
