//! The end of each build's log. The host that built it has all of it, as a file.

use rewarm_types::Name;

use crate::sql::sql;
use crate::{Records, Result};

impl Records {
    /// The log of a generation or, with none, of the image's latest build.
    pub async fn build_log(&self, image: &Name, generation: Option<u32>) -> Result<Option<Vec<u8>>> {
        let log = sql!(
            "SELECT log FROM build_logs WHERE image = $1 AND generation = $2",
            image,
            generation.unwrap_or(0)
        );
        log.find(self.pool()?).await
    }

    /// Keeps what [`Self::build_log`] returns.
    pub async fn keep_build_log(&self, image: &Name, generation: Option<u32>, log: Vec<u8>) -> Result<()> {
        let text = "INSERT INTO build_logs (image, generation, log) VALUES ($1, $2, $3)
                    ON CONFLICT (image, generation) DO UPDATE SET log = $3";
        sql!(text, image, generation.unwrap_or(0), log).run(self.pool()?).await.map(drop)
    }

    /// Removes the log of one generation, or all of an image's.
    pub async fn remove_build_logs(&self, image: &Name, generation: Option<u32>) -> Result<()> {
        let text = "DELETE FROM build_logs WHERE image = $1 AND generation = COALESCE($2, generation)";
        sql!(text, image, generation).run(self.pool()?).await.map(drop)
    }
}
