// Package caller tells who sent a request from another NATS account.
package caller

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
)

// infoHeader is what a server appends to a request that crosses accounts. JetStream does not store it.
const infoHeader = "Nats-Request-Info"

// Of returns a text that is the same for all requests of one NATS user, and differs between users. It is empty within
// the receiver's own account, whose users are trusted. Users of one account differ only if its import has share: true.
//
// A request whose headers leave any doubt gets an identity that no other request has. The request must be as
// it arrived, since its size is checked against its parts.
func Of(request *nats.Msg) string {
	if mayHideInfo(request) {
		return rand.Text()
	}
	values := request.Header[infoHeader]
	if len(values) == 0 {
		return ""
	}
	var info struct {
		Account string `json:"acc"`
		User    string `json:"user"`
	}
	if len(values) > 1 || json.Unmarshal([]byte(values[0]), &info) != nil {
		return rand.Text()
	}
	return fmt.Sprintf("%q %q", info.Account, info.User)
}

// mayHideInfo reports whether the server's line could be somewhere else than in a header of its own.
//
// The server removes a sender's infoHeader only after CRLF, and appends its own to whatever the sender wrote. nats.go
// also ends a line at a bare LF, and stops at an empty line. So a sender can get a line of its own through, and can
// put the server's out of sight: behind an empty line, or at the end of a line that it left open.
func mayHideInfo(request *nats.Msg) bool {
	const shortestInfoBytes = len(infoHeader + `: {"acc":"A"}` + "\r\n")
	if len(request.Header["Status"]) > 0 { // nats.go makes this of the first line, if that goes on after the version
		return true
	}
	// What was parsed is taken off at its shortest spelling. A well-formed line leaves 2 bytes, so 14 lines pass.
	unexplainedBytes := request.Size() - len(request.Subject) - len(request.Reply) - len(request.Data) - len("NATS/1.0\n\n")
	for key, values := range request.Header {
		for _, value := range values {
			if strings.Contains(value, infoHeader) || key != infoHeader && strings.Contains(key, infoHeader) {
				return true
			}
			unexplainedBytes -= len(key) + len(value) + len(":\n")
		}
	}
	return unexplainedBytes >= shortestInfoBytes
}
