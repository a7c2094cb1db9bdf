// The parts of the server's JSON that the page reads. Package metrics defines them, and says what they mean.

/** @typedef {Record<string, number>} Ledger */
/** @typedef {{p50_ms: number, p90_ms: number, p99_ms: number}} Latency */
/** @typedef {{tokens_in: number, tokens_out: number, sent_bytes: number}} Flow */
/** @typedef {{used_bytes: number, capacity_bytes: number}} Tier */
/** @typedef {Tier & {model_bytes: number, heat?: (number[] | null)[], vram?: Tier & {backend: string}}} ExpertCache */
/** @typedef {{id: string, abilities: string[] | null}} Model */
/** @typedef {{status: string, maintenance?: string, message?: string, needs_token?: boolean}} Health */

/**
 * @typedef {object} Experts
 * @property {number} hits
 * @property {number} misses
 * @property {number} bytes_read
 * @property {{backend?: string, vram_hits: number, vram_misses: number, misses_copied: number, misses_on_cpu: number,
 *   bytes_copied: number, copy_ms: number}} [gpu]
 */

/**
 * @typedef {object} Worker
 * @property {string} stage
 * @property {string} replica
 * @property {string} [model]
 * @property {number} running
 * @property {string} [layers]
 * @property {string} [state]
 * @property {Flow} [flow] absent until something has passed
 * @property {{expert_cache?: ExpertCache, share?: {bytes: number, loaded: boolean}}} [engine]
 */

/**
 * @typedef {object} Edge
 * @property {number} from_stage
 * @property {number} to_stage
 * @property {string} [from_layers]
 * @property {string} [to_layers]
 * @property {string} transport
 * @property {number} size_bytes
 * @property {number} tx_time_ms
 * @property {number} in_flight_time_ms
 * @property {number} rx_decode_time_ms
 * @property {number} [transfers]
 */

/** @typedef {{layers: string, compute_ms: number, expert_wait_ms: number, table_wait_ms?: number, queue_wait_ms: number}} Part */

/**
 * @typedef {object} StageSummary
 * @property {number} stage_id
 * @property {string} stage
 * @property {number} requests
 * @property {number} [tokens_in_per_s]
 * @property {number} [tokens_out_per_s]
 * @property {boolean} [encoder]
 * @property {boolean} [unneeded]
 */

/**
 * @typedef {object} Summary
 * @property {number} e2e_requests
 * @property {number} output_tokens
 * @property {number} running
 * @property {number} waiting
 * @property {Record<string, number>} failed_admitted
 * @property {{route: string, code: string, status?: number, count: number}[] | null} [refused]
 * @property {Latency} [latency]
 * @property {Latency} [ttft]
 * @property {StageSummary[]} stages
 * @property {Edge[]} edges
 * @property {Part[]} [parts]
 * @property {Experts} [experts]
 * @property {{model: string, requests: number, failed: number, completion_tokens: number, e2e_total_ms: number}[]} [models]
 * @property {Worker[]} workers
 * @property {number} vram_bytes
 * @property {{pending: number, estimated_finish_s?: number}} [backlog]
 * @property {Row[]} recent
 * @property {string[] | null} advice
 */

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {string} [batch]
 * @property {string} [given_id]
 * @property {boolean} [request_id_generated]
 * @property {string} [request_id]
 * @property {string} [model]
 * @property {string} ended
 * @property {string} [error]
 * @property {string} [error_message]
 * @property {number} e2e_total_ms
 * @property {number} [ttft_ms]
 * @property {number} prompt_tokens
 * @property {number} completion_tokens
 * @property {Ledger | null} [ledger_ms]
 * @property {string} [bottleneck]
 */

/**
 * @typedef {object} Interval
 * @property {"wait" | "attempt" | "stage" | "edge"} kind
 * @property {string} name
 * @property {number} attempt
 * @property {number} start_ms
 * @property {number} end_ms
 * @property {string} [retry_reason]
 * @property {{replica: string, num_tokens_in: number, num_tokens_out: number, input_wait_ms?: number}} [stage]
 * @property {Edge} [edge]
 */

/**
 * @typedef {object} Explanation
 * @property {string} id
 * @property {string} [batch]
 * @property {string} [given_id]
 * @property {string} [model]
 * @property {string} admitted
 * @property {string} ended
 * @property {{route?: string, request_id?: string}} [source]
 * @property {string} [trace_id]
 * @property {string} [finish_reason]
 * @property {string} [error]
 * @property {string} [error_message]
 * @property {number} prompt_tokens
 * @property {number} completion_tokens
 * @property {{e2e: {e2e_total_ms: number, ttft_ms?: number, cached_tokens?: number, backlog_ms?: number}, experts?: Experts,
 *   ledger_ms?: Ledger, bottleneck?: string}} stats
 * @property {string[]} [advice]
 * @property {Interval[]} [timeline]
 */

export {};
