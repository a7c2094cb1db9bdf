package parse

import "github.com/sluice/sluice/client"

// Choice is what a job asks of its model.
type Choice struct {
	Name    string // may be empty or unknown
	Ability client.Ability
}

// ChoiceOf returns a job's choice, with the name as the job gave it.
func ChoiceOf(job *client.Job) Choice { return Choice{job.Model, job.Needs()} }
