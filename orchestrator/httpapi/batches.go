package httpapi

import (
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// ownedRequest is a request about files or batches.
type ownedRequest struct {
	*http.Request
	service *batches.Service
	owner   string
	claim   *allowance.Claim // until it is answered
}

// ownedHandler returns its answer, or nil if it has written one.
type ownedHandler func(w http.ResponseWriter, r ownedRequest) (dialect.Object, error)

// owned serves a route of /v1/files or /v1/batches.
func (s *Server) owned(handle ownedHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		claim := s.allowance.Claim()
		defer claim.Release()
		var answer dialect.Object
		owner, err := s.ownerOf(r)
		service := s.pipeline.Batches()
		if service == nil {
			err = batches.ErrNoJetStream
		}
		if err == nil {
			answer, err = handle(w, ownedRequest{r, service, owner, claim})
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(s.limits.write)) // the server's ran meanwhile
		switch {
		case err != nil && isUpload(r):
			refuseBody(w, r, batches.FailureOf(err))
		case err != nil:
			errorFormOf(r).Write(w, batches.FailureOf(err))
		case answer != nil:
			dialect.WriteJSON(w, answer)
		}
	}
}

// page reads the query of a list.
func (r ownedRequest) page(usual, most int) (batches.Page, error) {
	query := r.URL.Query()
	page := batches.Page{After: query.Get("after"), Limit: usual, OldestFirst: query.Get("order") == "asc"}
	if order := query.Get("order"); order != "" && order != "asc" && order != "desc" {
		return page, client.ErrInvalidJob.Withf("order must be asc or desc (found %.40q)", order)
	}
	if limit := query.Get("limit"); limit != "" {
		page.Limit, _ = strconv.Atoi(limit)
		if page.Limit < 1 || page.Limit > most {
			return page, client.ErrInvalidJob.Withf("limit must be from 1 to %d (found %.40q)", most, limit)
		}
	}
	return page, nil
}

func (s *Server) createBatch(w http.ResponseWriter, r *http.Request, body []byte) {
	s.owned(func(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
		return r.service.Create(r.Context(), r.owner, body)
	})(w, r)
}

func getBatch(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	batch, err := r.service.Batch(r.Context(), r.owner, r.PathValue("id"))
	return batch.Object(), err
}

func listBatches(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	page, err := r.page(20, 100) // as OpenAI has them
	if err != nil {
		return nil, err
	}
	return r.service.Batches(r.Context(), r.owner, page, r.claim)
}

func cancelBatch(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	batch, err := r.service.Cancel(r.Context(), r.owner, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return batch.Object(), nil
}
