package httpapi

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// parseOrigins normalizes origins to the form in which browsers send them.
func parseOrigins(given []string) ([]string, error) {
	var origins []string
	for _, origin := range given {
		origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		if origin != "*" {
			u, err := url.Parse(origin)
			if err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host {
				return nil, fmt.Errorf("%q is not an origin: write it like https://chat.example.com", origin)
			}
			if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" {
				origin = strings.TrimSuffix(origin, ":"+u.Port())
			}
		}
		origins = append(origins, origin)
	}
	return origins, nil
}

// guard runs before every route. It refuses cross-origin requests and DNS rebinding, and limits the body.
func (s *Server) guard(origins, methods []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		header.Set("Vary", "Origin")

		// A page can point its own host name at 127.0.0.1, and so become our origin.
		// It cannot know a token, so with one any name will do.
		if s.config.Token == "" && !isLoopbackHost(r.Host) {
			writeError(w, r, http.StatusForbidden, "host_not_allowed",
				"call this server as localhost or 127.0.0.1, or start it with --token")
			return
		}
		if origin := strings.ToLower(r.Header.Get("Origin")); origin != "" && !isOwnOrigin(origin, r.Host) {
			if !slices.Contains(origins, origin) && !slices.Contains(origins, "*") {
				writeError(w, r, http.StatusForbidden, "origin_not_allowed",
					"pages of this origin may not call this server; allow it with --allow-origin")
				return
			}
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "X-Request-Id, Request-Id, Server-Timing")
			header.Set("Timing-Allow-Origin", origin)
			if r.Method == http.MethodOptions {
				header.Set("Access-Control-Allow-Methods", strings.Join(methods, ", "))
				header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
				w.WriteHeader(http.StatusNoContent)
				return
			}
		}
		if isUpload(r) { // which has a limit of its own
			next.ServeHTTP(w, r)
			return
		}
		if r.ContentLength > s.limits.bodyBytes {
			s.writeTooLarge(w, r)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, s.limits.bodyBytes)
		next.ServeHTTP(w, r)
	})
}

func isLoopbackHost(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return host == "localhost"
}

// isOwnOrigin takes https too, for a server behind a proxy that ends TLS.
func isOwnOrigin(origin, host string) bool {
	host = strings.ToLower(host)
	return origin == "http://"+host || origin == "https://"+host
}
