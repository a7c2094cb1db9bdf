package hub

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// maxServerWait covers the hub's window of five minutes.
const maxServerWait = 6 * time.Minute

// serverWait returns how long a refusal asks the client to wait, or 0.
func serverWait(response *http.Response) time.Duration {
	wait := parseSeconds(response.Header.Get("Retry-After"))
	if response.StatusCode == http.StatusTooManyRequests {
		wait = max(wait, rateLimitWait(strings.Join(response.Header.Values("RateLimit"), ",")))
	}
	return min(wait, maxServerWait)
}

// rateLimitWait reads a list of quotas such as `"api";r=0;t=55`, where r is the requests that remain and t the
// seconds until it is renewed. Every answer lists quotas, so only those that are used up count.
func rateLimitWait(header string) (wait time.Duration) {
	for quota := range strings.SplitSeq(header, ",") {
		parameters := map[string]string{}
		for parameter := range strings.SplitSeq(quota, ";") {
			name, value, _ := strings.Cut(parameter, "=")
			parameters[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
		if parameters["r"] == "0" {
			wait = max(wait, parseSeconds(parameters["t"])+time.Second) // t is rounded
		}
	}
	return wait
}

// parseSeconds gives 0 for what is no number.
func parseSeconds(text string) time.Duration {
	seconds, _ := strconv.ParseUint(text, 10, 32) // too large a number gives the largest
	return time.Duration(seconds) * time.Second
}
