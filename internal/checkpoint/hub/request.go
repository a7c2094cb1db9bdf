package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	maxFailures  = 5 // in a row, with no progress between them
	maxRedirects = 10
)

// transientError is a failure that another try may not meet.
type transientError struct {
	error
	wait       time.Duration // that the server asked for
	progressed bool          // the try got further than any before it
}

func (e transientError) Unwrap() error { return e.error }

type notFoundError struct{ error }

// retryPolicy doubles the wait after each failure in a row, and waits at least as long as the server asks.
// The library's own limit on tries would ignore progress, and its RetryAfterError would undo the doubling.
type retryPolicy struct {
	backoff.ExponentialBackOff
	last     transientError
	failures int
}

func (p *retryPolicy) NextBackOff() time.Duration {
	if p.last.progressed {
		p.Reset()
		p.failures = 0
	}
	p.failures++
	if p.failures == maxFailures {
		return backoff.Stop
	}
	return max(p.ExponentialBackOff.NextBackOff(), p.last.wait)
}

// retry calls try until it succeeds, fails for good, or has failed maxFailures times in a row.
func (c *Client) retry(ctx context.Context, try func() error) error {
	policy := &retryPolicy{}
	policy.InitialInterval, policy.Multiplier, policy.MaxInterval = c.RetryWait, 2, maxServerWait
	operation := func() (any, error) {
		err := try()
		if !errors.As(err, &policy.last) {
			err = backoff.Permanent(err)
		}
		return nil, err
	}
	warn := func(err error, wait time.Duration) {
		c.Log.Warn("the hub did not answer in full; trying again", "error", err, "in", wait)
	}
	// Without a limit on the time, since one download can take hours.
	_, err := backoff.Retry(ctx, operation, backoff.WithBackOff(policy), backoff.WithMaxElapsedTime(0), backoff.WithNotify(warn))
	if policy.failures == maxFailures {
		return fmt.Errorf("%w (tried %d times); check the network and HF_ENDPOINT, then run again to resume", err, maxFailures)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// get requests a span of bytes such as "0-99", or with "" all, and hands a successful response to read.
func (c *Client) get(ctx context.Context, address, span string, read func(*http.Response) error) error {
	return c.send(ctx, http.MethodGet, address, span, read)
}

func (c *Client) send(ctx context.Context, method, address, span string, read func(*http.Response) error) error {
	if c.Offline {
		return errors.New("it must be fetched, but HF_HUB_OFFLINE is set; unset it")
	}
	if c.tokenErr != nil {
		return c.tokenErr
	}
	hub, err := url.Parse(c.Endpoint)
	if err != nil || hub.Host == "" || hub.Scheme != "http" && hub.Scheme != "https" {
		return errors.New("HF_ENDPOINT must be an http or https address")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.StallTimeout, func() { cancel(fmt.Errorf("no data came for %v", c.StallTimeout)) })
	defer stall.Stop()

	// net/http would keep the token for a subdomain or another port, which is where downloads go.
	authorize := func(request *http.Request, via []*http.Request) error {
		request.Header.Del("Authorization")
		if c.Token != "" && request.URL.Scheme == hub.Scheme && request.URL.Host == hub.Host {
			request.Header.Set("Authorization", "Bearer "+c.Token)
		}
		if len(via) >= maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return err
	}
	_ = authorize(request, nil)
	request.Header.Set("User-Agent", "sluice")
	if span != "" {
		request.Header.Set("Range", "bytes="+span)
	}
	response, err := (&http.Client{CheckRedirect: authorize}).Do(request)
	if err != nil {
		// The wrapper quotes the address, which after a redirect carries a signature.
		return transientError{error: fmt.Errorf("cannot reach %s: %w", hub.Host, errors.Unwrap(err))}
	}
	defer response.Body.Close()
	if err := c.statusError(response); err != nil {
		return err
	}
	response.Body = watchedBody{response.Body, func() { stall.Reset(c.StallTimeout) }}
	return read(response)
}

// watchedBody reports each read, and marks a broken connection as transient.
type watchedBody struct {
	io.ReadCloser
	alive func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.alive()
	if err != nil && !errors.Is(err, io.EOF) {
		err = transientError{error: err}
	}
	return n, err
}

func (c *Client) statusError(response *http.Response) error {
	status := response.StatusCode
	access := "set HF_TOKEN"
	if c.Token != "" {
		access = "check that HF_TOKEN is valid and may read it"
	}
	switch {
	case status == http.StatusOK || status == http.StatusPartialContent:
		return nil
	case response.Header.Get("X-Error-Code") == "GatedRepo":
		return fmt.Errorf("the repository is gated; accept its terms on its page on the hub, and %s", access)
	case status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound:
		// The hub does not tell an outsider whether a private repository exists.
		err := fmt.Errorf("the hub has no such repository, or refuses it (HTTP %d); "+
			"check the name, and for a private or gated one %s", status, access)
		if status == http.StatusNotFound {
			return notFoundError{err}
		}
		return err
	}
	err := fmt.Errorf("the hub answered HTTP %d %s", status, http.StatusText(status))
	if status == http.StatusTooManyRequests && c.Token == "" {
		err = fmt.Errorf("%w; its limit is higher with HF_TOKEN", err)
	}
	if status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return transientError{error: err, wait: serverWait(response)}
	}
	return err
}
