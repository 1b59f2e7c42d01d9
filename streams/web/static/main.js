import { refreshCampaigns, showCampaignsError } from "./campaigns.js";
import { startPolling } from "./client.js";
import { refreshModels, showModelsError } from "./models.js";
import { refreshUserView, showUserViewError } from "./traveller.js";
import { refreshWorkers, showWorkersError } from "./workers.js";

// Without the worker's status no panel is known to be current, whether or not its own request has failed yet.
startPolling(1, refreshWorkers, (error) => {
  for (const showError of [showWorkersError, showUserViewError, showCampaignsError, showModelsError]) showError(error);
});
startPolling(1, refreshUserView, showUserViewError);
startPolling(2, refreshCampaigns, showCampaignsError);
startPolling(5, refreshModels, showModelsError);
