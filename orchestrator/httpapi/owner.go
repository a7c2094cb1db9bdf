package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/sluice/sluice/internal/host/peer"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// ownerOf names whose files and batches a request may see.
//
// Without a token, a key proves nothing, since many clients send the same made-up one. The local user then counts too. A page of
// an allowed origin calls as the user of its browser, and must not see what that user's programs have made.
func (s *Server) ownerOf(r *http.Request) (string, error) {
	var user peer.User
	if s.config.Token == "" {
		local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		remote, _ := netip.ParseAddrPort(r.RemoteAddr) // no socket has the zero address
		var err error
		if user, err = s.userOf(local, net.TCPAddrFromAddrPort(remote)); err != nil {
			return "", dialect.Failure{
				Status: http.StatusForbidden, Code: "unknown_user",
				Message: "files and batches are kept apart by local user, and yours cannot be told (" + err.Error() + "): start the server with --token",
			}
		}
	}
	origin := strings.ToLower(r.Header.Get("Origin"))
	if isOwnOrigin(origin, r.Host) {
		origin = ""
	}
	return intake.Credential("files", credentialOf(r)+"\n"+string(user)+"\n"+origin), nil
}
