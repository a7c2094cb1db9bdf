package httpapi

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// keysOf returns the keys that a client gives in OpenAI's way and in Anthropic's, whether or not the server asks for one.
func keysOf(r *http.Request) (scheme, authorization, apiKey string) {
	scheme, authorization, _ = strings.Cut(r.Header.Get("Authorization"), " ")
	return scheme, strings.TrimSpace(authorization), r.Header.Get("X-Api-Key")
}

// credentialOf tells callers apart by both keys, since a gateway may set one and pass the other on.
func credentialOf(r *http.Request) string {
	_, authorization, apiKey := keysOf(r)
	if authorization == "" || apiKey == "" || authorization == apiKey {
		return intake.Credential("http", cmp.Or(authorization, apiKey))
	}
	return intake.Credential("http", authorization+"\n"+apiKey) // no header holds a line break
}

// hasToken compares hashes, so that the time taken tells nothing, not even the length.
func (s *Server) hasToken(r *http.Request) bool {
	isToken := func(key string) bool {
		given, wanted := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(s.config.Token))
		return subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
	}
	scheme, authorization, apiKey := keysOf(r)
	return s.config.Token == "" || strings.EqualFold(scheme, "Bearer") && isToken(authorization) || isToken(apiKey)
}

func (s *Server) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.hasToken(r) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, r, http.StatusUnauthorized, "invalid_token",
				"send the server's --token as 'Authorization: Bearer TOKEN' or as 'x-api-key: TOKEN'")
			return
		}
		next.ServeHTTP(w, r)
	})
}
