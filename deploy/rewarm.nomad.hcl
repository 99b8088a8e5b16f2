# One daemon on each node with the meta key rewarm = "true". See docs/fleet.md.

variable "config" {
  description = "The fleet's config.toml, on the machine that submits the job"
  type        = string
}

variable "program" {
  type    = string
  default = "/usr/local/bin/rewarm"
}

variable "data_dir" {
  description = "It belongs to the user, and outlives allocations"
  type        = string
  default     = "/var/lib/rewarm"
}

variable "user" {
  description = "A member of the group kvm"
  type        = string
  default     = "rewarm"
}

variable "port" {
  description = "Of the API; 0 lets Nomad choose"
  type        = number
  default     = 7070
}

variable "memory_mb" {
  description = "For the daemon and all its VMs"
  type        = number
  default     = 16384
}

job "rewarm" {
  type = "system"

  constraint {
    attribute = "${meta.rewarm}"
    value     = "true"
  }

  update {
    max_parallel = 1
    stagger      = "1m"
  }

  group "host" {
    network {
      port "api" {
        static = var.port
      }
    }

    # A daemon does not start while PostgreSQL is away.
    restart {
      delay    = "5s"
      attempts = 12
      interval = "1m"
      mode     = "delay"
    }

    task "rewarm" {
      # The daemon confines each VM itself.
      driver = "raw_exec"
      user   = var.user

      config {
        command = var.program
        args    = ["serve", "--config", "${NOMAD_SECRETS_DIR}/config.toml", "--log-format", "json", "--pause-on-exit"]
      }

      env {
        REWARM_LISTEN       = "${NOMAD_ADDR_api}"
        REWARM_DATA_DIR     = var.data_dir
        REWARM_DOWNLOAD_DIR = "${var.data_dir}/downloads"
      }

      template {
        destination = "secrets/config.toml"
        data        = file(var.config)
        # An automation's prompt has braces of its own.
        left_delimiter  = "<<nomad"
        right_delimiter = "nomad>>"
      }

      # PGPASSWORD, and the keys of the bucket and of models.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-END
          {{ with nomadVar "nomad/jobs/rewarm" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        END
      }

      # The daemon moves its work to the other hosts first. The client's max_kill_timeout must allow this long.
      kill_signal  = "SIGTERM"
      kill_timeout = "10m"

      resources {
        memory = var.memory_mb
      }

      service {
        name     = "rewarm"
        provider = "nomad"
        port     = "api"

        check {
          type     = "http"
          path     = "/health/ready"
          interval = "5s"
          timeout  = "3s"
        }
      }
    }
  }
}
